"""A training loop with Adam, a schedule, dropout and a DataLoader. It knows nothing of any profiler."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

STEPS, BATCH, WIDTH = 6, 2048, 256


def train(around=lambda number, step: step(), workers=1):
    """Returns every loss, and a sum of the final weights, exactly. With `workers`, a thread pins the batches."""
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(STEPS * BATCH, WIDTH), torch.randn(STEPS * BATCH, 1))
    loader = DataLoader(data, BATCH, shuffle=True, num_workers=workers, pin_memory=True)
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout(0.3), nn.Linear(WIDTH, 1)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    losses = torch.zeros(STEPS, device="cuda")
    for number, (inputs, targets) in enumerate(loader):

        def step(number=number, inputs=inputs, targets=targets):
            optimizer.zero_grad()
            outputs = model(inputs.cuda(non_blocking=True))
            loss = nn.functional.mse_loss(outputs, targets.cuda(non_blocking=True))
            loss.backward()
            optimizer.step()
            schedule.step()
            losses[number] += loss.detach()

        with torch.cuda.nvtx.range("step"):
            around(number, step)
    weights = sum(each.double().abs().sum().item() for each in model.parameters())
    return [value.hex() for value in (*losses.tolist(), weights)]


if __name__ == "__main__":
    print(*train())
