"""A training loop that waits for its data. The argument is the number of workers."""

import sys
import time

import torch
from torch import nn


class Remote(torch.utils.data.Dataset):
    def __len__(self):
        return 4 * 30

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.randn(256)


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in torch.utils.data.DataLoader(Remote(), batch_size=4, num_workers=int(sys.argv[1])):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
