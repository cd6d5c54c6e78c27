"""Recurrent networks. They keep PyTorch's initial weights, under which the state stays stable."""

from torch import Tensor, nn

from bench.inputs import FREQUENCIES, VOCABULARY

TAGS = 32


class Tagger(nn.Module):
    """Labels each token with two bidirectional LSTM layers."""

    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.classify = nn.Linear(2 * width, TAGS, bias=False)

    def forward(self, input_ids: Tensor) -> Tensor:
        scores: Tensor = self.classify(self.lstm(self.embed(input_ids))[0])
        return scores


class Denoiser(nn.Module):
    """Scales each bin of a spectrogram by a gain from two GRU layers."""

    def __init__(self, width: int = 400) -> None:
        super().__init__()
        self.enter = nn.Linear(FREQUENCIES, width)
        self.gru = nn.GRU(width, width, 2, batch_first=True)
        self.leave = nn.Linear(width, FREQUENCIES)

    def forward(self, frames: Tensor) -> Tensor:
        gains: Tensor = self.leave(self.gru(self.enter(frames))[0]).tanh()
        return frames * gains
