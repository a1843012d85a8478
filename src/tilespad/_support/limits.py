"""The sizes past which input is refused. docs/limits.md lists them for users."""

TENSOR_ELEMENTS = 2**40
TENSOR_RANK = 16
STEPS_PER_OP = 2**26
OPS = 100_000
CORES = 1024
BUFFERS = 64
SWEEP_POINTS = 100_000
SWEEP_JOBS = 1024
TEXT_FILE_BYTES = 16 * 2**20
RESULT_FILE_BYTES = 2**30
NESTING = 32
