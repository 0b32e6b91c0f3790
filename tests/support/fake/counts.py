"""What each counter reads over a stretch of launches. No two counters read the same, unless they must."""

import re
import zlib
from collections import Counter

from support.fake.machine import SECTOR

NOISE_SECTORS = 1000  # that L2's other clients add to any range
_SM_READS = re.compile(r"lts__t_sectors_srcunit_tex_op_read(_evict_normal_demote)?(?:_lookup_(hit|miss))?\.sum")
_FAR_HITS = re.compile(r"lts__t_sectors_srcunit_ltcfabric_op_read(?:_evict_(\w+))?_lookup_hit\.sum")


def traffic(launches, far_share=0):
    """Sectors by kind. `far_share` of the reads that L2 holds are found in its far half, and so count as misses."""
    total = Counter()
    for launch in launches:
        total["launches"] += 1
        total["dram written"] += launch.write_sectors
        total["dram read"] += launch.read_sectors - launch.hits
        if not launch.on_sms:
            continue
        far = round(far_share * launch.hits)
        sectors = {"all": launch.read_sectors, "hit": launch.hits - far, "far": far}
        sectors["miss"] = sectors["all"] - sectors["hit"]
        total.update({f"read {kind}": count for kind, count in sectors.items()})
        total.update({f"tagged {kind}": count * launch.tagged for kind, count in sectors.items()})
        total["written"] += launch.write_sectors
    return total


def count(name, sectors, stray, nanoseconds):
    """`stray` is traffic of other clients that no other range has, so that no repeat reads quite like the last."""
    if match := _SM_READS.fullmatch(name):
        return sectors[f"{'tagged' if match[1] else 'read'} {match[2] or 'all'}"]
    if match := _FAR_HITS.fullmatch(name):
        return {None: sectors["read far"], "normal": sectors["read far"], "normal_demote": sectors["tagged far"]}.get(
            match[1], 0
        )
    from_sms = sectors["read all"] + sectors["written"]
    everything = from_sms + NOISE_SECTORS + stray
    hits = sectors["read hit"] + sectors["written"] + NOISE_SECTORS
    known = {
        "lts__t_sectors_srcunit_tex_op_write.sum": sectors["written"],
        "lts__t_sectors_srcunit_tex_op_write_lookup_hit.sum": sectors["written"],
        "lts__t_sectors_srcunit_tex.sum": from_sms,
        "lts__t_sectors_srcunit_ltcfabric.sum": sectors["read far"],
        "lts__t_sectors.sum": everything,
        "lts__t_sectors_lookup_hit.sum": hits,
        "lts__t_sectors_lookup_miss.sum": everything - hits,
        "lts__t_sector_hit_rate.pct": 100 * hits / everything,
        "dram__sectors_read.sum": sectors["dram read"] + stray,
        "dram__bytes_read.sum": (sectors["dram read"] + stray) * SECTOR,
        "dram__sectors_write.sum": sectors["dram written"],
        "dram__bytes_write.sum": sectors["dram written"] * SECTOR,
        "gpu__time_duration.sum": nanoseconds,
    }
    if name in known:
        return known[name]
    return weight(name) if "pct" in name else weight(name) * (from_sms + sectors["launches"])


def weight(name):
    """Any other counter reads this much for each sector and each launch, and a percentage reads just this."""
    return 1 + zlib.crc32(name.encode()) % 997 / 16


def pass_of(name, names, passes):
    """The pass that collects a counter. They take turns, except that a counter's tagged share goes with it."""
    groups = list(dict.fromkeys(each.replace("_demote", "").replace("_evict_normal", "") for each in names))
    return groups.index(name.replace("_demote", "").replace("_evict_normal", "")) % passes
