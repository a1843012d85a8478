"""What the shared L2 holds from one operator to the next."""

from tilespad.accel.machine.caches import Recency
from tilespad.accel.spec.hardware import Hardware
from tilespad.ops.language.patterns import Tensor
from tilespad.sim.graph.groups import Group


class L2Contents:
    """Whole tensors, least recently used first out. The run starts with it empty."""

    def __init__(self, hardware: Hardware) -> None:
        self._capacity_bytes = hardware.l2.bytes
        self._recency = Recency(hardware.l2.bytes)
        self._viewed: dict[str, str] = {}  # a view shares the lines of the tensor behind it

    def run(self, group: Group) -> dict[str, float]:
        """Account for the group. Gives the share of each coherent operand that hits at first."""
        inputs, outputs = group.inputs, group.lowering.outputs
        if group.placement == "view":
            self._viewed[outputs[0].name] = self._storage(inputs[0])
        if group.placement != "accelerator":
            if group.placement == "host":
                self._touch(inputs + outputs)
            return {}

        copies = group.schedule.staging == "copy" and group.lowering.patterns[0].kind != "movement"
        staged = tuple(tensor for tensor in inputs if copies and not tensor.constant)
        staged_bytes = 2 * sum(tensor.size_bytes for tensor in staged)  # the source and its copy
        self._touch(staged)
        self._touch_copies(staged)
        interface = group.schedule.interface
        read = tuple(t for t in inputs if interface.of(t.name, writing=False) != "dma")
        written = tuple(t for t in outputs if interface.of(t.name, writing=True) != "dma")
        shares = {
            tensor.name: self._share_of(staged_bytes)
            if tensor in staged
            else self._recency.held(self._storage(tensor)) / max(1, tensor.size_bytes)
            for tensor in read
        }
        # Written lines stay in the L2 as far as all that passes through it fits.
        passing_bytes = sum(tensor.size_bytes for tensor in read + written)
        shares |= {tensor.name: self._share_of(passing_bytes) for tensor in written}
        self._touch(tuple(tensor for tensor in read if tensor not in staged))
        if copies:
            self._touch_copies(outputs)
        self._touch(outputs if copies else written)
        return shares

    def _share_of(self, size_bytes: int) -> float:
        return min(1, self._capacity_bytes / max(1, size_bytes))

    def _touch(self, tensors: tuple[Tensor, ...]) -> None:
        for tensor in tensors:
            self._recency.touch(self._storage(tensor), tensor.size_bytes)

    def _touch_copies(self, tensors: tuple[Tensor, ...]) -> None:
        """Staged tiles take up room, but no later operator reads them."""
        self._recency.touch(object(), sum(tensor.size_bytes for tensor in tensors))

    def _storage(self, tensor: Tensor) -> str:
        return self._viewed.get(tensor.name, tensor.name)
