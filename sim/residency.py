"""What the shared L2 holds from one operator to the next."""

from tilespad.accel.caches import Recency
from tilespad.accel.hardware import Hardware
from tilespad.ops.patterns import Tensor
from tilespad.sim.groups import Group


class L2Contents:
    """Whole tensors, least recently used first out. The run starts with it empty."""

    def __init__(self, hardware: Hardware) -> None:
        self._capacity_bytes = hardware.l2.bytes
        self._recency = Recency(hardware.l2.bytes)

    def run(self, group: Group) -> dict[str, float]:
        """Account for the group. Gives the share of each coherent operand that hits at first."""
        inputs, outputs = group.inputs, group.lowering.outputs
        if group.placement == "view":
            self._recency.touch(outputs[0].name, self._recency.drop(inputs[0].name))
        if group.placement != "accelerator":
            if group.placement == "host":
                self._touch(inputs + outputs)
            return {}

        copies = group.schedule.staging == "copy" and group.lowering.patterns[0].kind != "movement"
        staged = tuple(tensor for tensor in inputs if copies and not tensor.constant)
        staged_bytes = 2 * sum(tensor.size_bytes for tensor in staged)  # the source and its copy
        self._recency.touch(object(), staged_bytes)
        interface = group.schedule.interface
        read = tuple(t for t in inputs if interface.of(t.name, writing=False) != "dma")
        written = tuple(t for t in outputs if interface.of(t.name, writing=True) != "dma")
        shares = {
            tensor.name: self._share_of(staged_bytes)
            if tensor in staged
            else self._recency.held(tensor.name) / tensor.size_bytes
            for tensor in read
        }
        # Written lines stay in the L2 as far as all that passes through it fits.
        passing_bytes = sum(tensor.size_bytes for tensor in read + written)
        shares |= {tensor.name: self._share_of(passing_bytes) for tensor in written}
        self._touch(read + (outputs if copies else written))
        return shares

    def _share_of(self, size_bytes: int) -> float:
        return min(1, self._capacity_bytes / size_bytes)

    def _touch(self, tensors: tuple[Tensor, ...]) -> None:
        for tensor in tensors:
            self._recency.touch(tensor.name, tensor.size_bytes)
