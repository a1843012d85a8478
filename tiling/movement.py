"""The tiler for data movement, which the DMA does by striding through the tensors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tilespad.accel.spec.memories import OnChip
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

    def copies(self, position: int, operand: Operand, tile: Sequence[Any], buffers: Any) -> Any:
        """Only the first operand has buffers."""
        return 0 if position else super().copies(position, operand, tile, buffers)

    def can_use_in_place(self, position: int, memory: OnChip) -> bool:
        """Never: the strides are the DMA's work."""
        return False
