"""The whole step in one CUDA graph: a small model's time otherwise goes on launching kernels."""

import warnings

import torch
from torch import Tensor

from zoo_core.training.step import Step

WARM_UP_STEPS = 3


class GraphedStep:
    """Runs the first full batches as usual, records the next, and replays it from then on.

    A short batch runs as usual, and so does every step of a model that can't be recorded.
    """

    def __init__(self, step: Step, full_batch: int) -> None:
        self.step, self.full_batch = step, full_batch
        self.stream = torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: tuple[Tensor, Tensor | None]
        self.warmed_up = 0
        self.recordable = True

    def __call__(self, stored: Tensor, y: Tensor | None, count: int) -> None:
        usable = self.recordable and count == self.full_batch
        if usable and self.warmed_up < WARM_UP_STEPS:
            self._warm_up(stored, y)
            return
        if usable and self.graph is None:
            self._record(stored, y)
        if not usable or self.graph is None:
            self.step(stored, y, count)
            return
        for static, batch in zip(self.inputs, (stored, y), strict=True):
            if static is not None and batch is not None:
                static.copy_(batch)
        self.graph.replay()

    def _warm_up(self, stored: Tensor, y: Tensor | None) -> None:
        """A real step, on the stream that will record, watched for waits on the device."""
        self.stream.wait_stream(torch.cuda.current_stream())
        mode = torch.cuda.get_sync_debug_mode()
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.step(stored, y, self.full_batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(self.stream)
        # The first step may wait while it fills caches.
        if self.warmed_up and any("called a synchronizing" in str(w.message) for w in caught):
            self.recordable = False
        self.warmed_up += 1

    def _record(self, stored: Tensor, y: Tensor | None) -> None:
        self.inputs = (stored.clone(), None if y is None else y.clone())
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        before = generator.clone_state()
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                self.step(*self.inputs, self.full_batch)
            self.graph = graph
        except RuntimeError:
            # Recording runs nothing, so the weights are untouched and the step can be done again.
            self.recordable = False
            torch.cuda.set_stream(stream)
            generator.graphsafe_set_state(before)  # A failed recording leaves it unusable.
            self.step.job.model.zero_grad()
