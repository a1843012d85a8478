"""The tiler for data movement, which the DMA does by striding through the tensors."""

from collections.abc import Sequence
from functools import cached_property

from tilespad.ops.language.patterns import Access
from tilespad.tiling.operands import Operand
from tilespad.tiling.plan import Step
from tilespad.tiling.tiler import Layout, Tiler


class MovementTiler(Tiler):
    """A copied tile is stored from the buffer that it was loaded into."""

    pads_rows = False

    def is_packed(self, access: Access) -> bool:
        """Never: staging by copy would have the host do the op's whole work."""
        return False

    @cached_property
    def whole_layout(self) -> Layout:
        """A fill has a kernel; a copy has none."""
        if self.pattern.body is not None:
            return self.streamed, (self.vector_step(self.program, self.output_positions),)
        return self.streamed, (Step(reads=(0,), writes=(1,)),)

    def buffer_sizes(self, tile: Sequence[int], buffers: int) -> list[tuple[Operand, int]]:
        """Only the first operand has buffers."""
        return super().buffer_sizes(tile, buffers)[:buffers]
