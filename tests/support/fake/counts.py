"""What each counter reads over a stretch of launches. No two counters read the same, unless they must."""

import re
import zlib
from collections import Counter

from support.fake.machine import CYCLES_A_NS, SECTOR

PEAKS = {"tensor": 1 << 20, "other": 1 << 14}  # a cycle
NOISE_SECTORS = 1000  # that L2's other clients add to any range
_SM_READS = re.compile(r"lts__t_sectors_srcunit_tex_op_read(_evict_normal_demote)?(?:_lookup_(hit|miss))?\.sum")
_FAR_HITS = re.compile(r"lts__t_sectors_srcunit_ltcfabric_op_read(?:_evict_(\w+))?_lookup_hit\.sum")


def traffic(launches, far_share=0):
    """Sectors by kind. `far_share` of the reads that L2 holds are found in its far half, and so count as misses."""
    total = Counter()
    for launch in launches:
        total["launches"] += 1
        total["dram written"] += launch.write_sectors
        total["traced"] += launch.traced
        total["host read"] += launch.host_sectors
        total["dram read"] += launch.read_sectors - launch.hits - launch.host_sectors
        if not launch.on_sms:
            continue
        far = round(far_share * launch.hits)
        sectors = {"all": launch.read_sectors, "hit": launch.hits - far, "far": far}
        sectors["miss"] = sectors["all"] - sectors["hit"]
        total.update({f"read {kind}": count for kind, count in sectors.items()})
        tagged, found = launch.tagged_reads
        far = round(far_share * found)
        total.update({"tagged all": tagged, "tagged hit": found - far, "tagged far": far})
        total["tagged miss"] += tagged - found + far
        total["requests"] += launch.read_sectors // (1 if launch.scattered else 4)
        total.update(launch.flops)
        total["written"] += launch.write_sectors
    return total


def count(name, sectors, stray, nanoseconds):
    """`stray` is traffic of other clients that no other range has, so that no repeat reads quite like the last."""
    if match := _SM_READS.fullmatch(name):
        return sectors[f"{'tagged' if match[1] else 'read'} {match[2] or 'all'}"]
    if "_demote" in name and (match := _SM_READS.fullmatch(name.replace("_requests_", "_sectors_"))):
        return sectors[f"tagged {match[2] or 'all'}"] / 4
    if match := _FAR_HITS.fullmatch(name):
        return {None: sectors["read far"], "normal": sectors["read far"], "normal_demote": sectors["tagged far"]}.get(
            match[1], 0
        )
    if name.endswith(".peak_sustained"):
        return PEAKS["tensor" if "tensor" in name else "other"]
    if "_ops_path_" in name or name.endswith("_pred_on.sum"):
        return sectors[name]
    from_sms = sectors["read all"] + sectors["written"]
    everything = from_sms + NOISE_SECTORS + stray
    hits = sectors["read hit"] + sectors["written"] + NOISE_SECTORS
    known = {
        "lts__t_sectors_srcunit_tex_op_write.sum": sectors["written"],
        "lts__t_sectors_srcunit_tex_op_write_lookup_hit.sum": sectors["written"],
        "lts__t_requests_srcunit_tex_op_read.sum": sectors["requests"],
        "lts__t_sectors_srcunit_tex.sum": from_sms,
        "lts__t_sectors_srcunit_ltcfabric.sum": sectors["read far"],
        "lts__t_sectors_srcunit_gcc.sum": 300 * sectors["launches"],
        "lrc__lts2lrc_sectors_op_read.sum": sectors["read all"] + 300 * sectors["launches"],
        "lts__t_sectors.sum": everything,
        "lts__t_sectors_lookup_hit.sum": hits,
        "lts__t_sectors_lookup_miss.sum": everything - hits,
        "lts__t_sector_hit_rate.pct": 100 * hits / everything,
        "dram__sectors_read.sum": sectors["dram read"] + stray,
        "dram__bytes_read.sum": (sectors["dram read"] + stray) * SECTOR,
        "lts__d_sectors_fill_sysmem.sum": sectors["dram read"] + stray,
        "dram__sectors_write.sum": sectors["dram written"],
        "dram__bytes_write.sum": sectors["dram written"] * SECTOR,
        "lts__t_sectors_srcunit_tex_aperture_sysmem_op_read_lookup_miss.sum": sectors["host read"],
        "lts__t_sectors_srcunit_tex_aperture_peer_op_read_lookup_miss.sum": 0,
        "gpu__time_duration.sum": nanoseconds,
        "sm__cycles_elapsed.avg": CYCLES_A_NS * nanoseconds,
        "sm__cycles_elapsed.avg.per_second": CYCLES_A_NS * 1e9,
        "dram__sectors_read.sum.per_second": sectors["dram read"] / (nanoseconds or 1) * 1e9,
    }
    if name in known:
        return known[name]
    if "pct" in name:
        return weight(name)
    by_tracing = 8 * sectors["traced"] if "inst_executed" in name else 0
    return weight(name) * (from_sms + sectors["launches"]) + by_tracing


def weight(name):
    """Any other counter reads this much for each sector and each launch, and a percentage reads just this."""
    return 1 + zlib.crc32(name.encode()) % 997 / 16


def pass_of(name, names, passes):
    """The pass that collects a counter. They take turns, except that a counter's tagged share goes with it."""
    groups = list(dict.fromkeys(each.replace("_demote", "").replace("_evict_normal", "") for each in names))
    if "time_duration" in name or name.endswith(("per_second", "cycles_elapsed.avg")):
        return 0  # as on the hardware, a range's duration is that of its first pass
    return groups.index(name.replace("_demote", "").replace("_evict_normal", "")) % passes
