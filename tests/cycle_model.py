"""The RTL test bench's pipeline, stepped one cycle at a time, sharing nothing with `accel`.

It stands in for the RTL on pipelines that were never measured.
"""

from collections import deque

WRITE_BUFFER_BEATS = 16


def bursts(address, size, bus, most_beats):
    found = deque()
    while size:
        taken = min(size, most_beats * bus - address % bus, 4096 - address % 4096)
        found.append(-(-(address % bus + taken) // bus))
        address, size = address + taken, size - taken
    return found


class Reader:
    def __init__(self, row):
        self.row, self.queue, self.addressed, self.done = row, deque(), deque(), []
        self.accepted = self.next_address = self.next_beat = 0

    def offer(self, now, address, size):
        bus = self.row["bus_bytes"]
        beats = bursts(address, size, bus, self.row["max_burst_beats"])
        self.queue.append((now, beats, address % bus > 0 and sum(beats) == -(-size // bus)))

    def issue_address(self, now):
        if not self.queue or len(self.addressed) == self.row["max_outstanding_bursts"]:
            return
        offered, beats, realigns = self.queue[0]
        if self.accepted >= 2:
            if len(self.done) < self.accepted - 1:
                return
            offered = max(offered, self.done[self.accepted - 2])
        if now >= max(offered + 2, self.next_address):
            self.next_address = now + 2
            self.addressed.append(
                [now + self.row["read_latency_cycles"], beats.popleft(), not beats, realigns]
            )
            if not beats:
                self.queue.popleft()
                self.accepted += 1

    def wants_port(self, now):
        return self.addressed and now >= max(self.addressed[0][0], self.next_beat)

    def move_beat(self, now):
        self.addressed[0][1] -= 1
        if not self.addressed[0][1]:
            _, _, is_last, realigns = self.addressed.popleft()
            if is_last:
                self.done.append(now + 3 + realigns)
                self.next_beat = now + 2 + realigns


class Writer:
    def __init__(self, row):
        self.row, self.queue, self.addressed, self.done = row, deque(), deque(), []
        self.buffered, self.responses = deque(), deque()
        self.unaddressed = None
        self.taking = self.next_burst = self.next_address = self.gap = 0

    def offer(self, now, address, size):
        self.queue.append(
            (now, bursts(address, size, self.row["bus_bytes"], self.row["max_burst_beats"]))
        )

    def issue_address(self, now):
        while self.responses and self.responses[0] < now:
            self.responses.popleft()
        is_free = self.queue and not self.taking and not self.unaddressed
        if is_free and now >= max(self.queue[0][0] + 2, self.next_burst, self.next_address):
            beats = self.queue[0][1]
            self.taking = beats.popleft()
            self.unaddressed, self.gap = [self.taking, not beats], 1 + (not beats)
            if not beats:
                self.queue.popleft()
        if (
            self.unaddressed
            and len(self.addressed) + len(self.responses) < self.row["max_outstanding_bursts"]
        ):
            self.addressed.append([now + 1, *self.unaddressed])
            self.unaddressed, self.next_address = None, now + 2
        if self.taking and len(self.buffered) < WRITE_BUFFER_BEATS + 2:
            self.buffered.append(now + 2)
            self.taking -= 1
            self.next_burst = now + 1 + self.gap

    def wants_port(self, now):
        return (
            self.addressed and self.buffered and now >= max(self.addressed[0][0], self.buffered[0])
        )

    def move_beat(self, now):
        self.buffered.popleft()
        self.addressed[0][1] -= 1
        if not self.addressed[0][1]:
            self.responses.append(now + self.row["write_latency_cycles"])
            if self.addressed.popleft()[2]:
                self.done.append(self.responses[-1] + 2)


def total_cycles(row):
    """`row` is a row of validation/pipelines.csv, with its numbers as integers."""
    starts = range(0, row["tensor_bytes"], row["tile_bytes"])
    tiles = [(start, min(row["tile_bytes"], row["tensor_bytes"] - start)) for start in starts]
    reader, writer, computed = Reader(row), Writer(row), []
    buffers, operands = row["buffers"], row["operands"]
    loaded = stored = now = 0
    latest = writer

    def past(times, index):
        return index < 0 or (index < len(times) and times[index] <= now)

    while len(writer.done) < len(tiles):
        while loaded < len(tiles) and past(computed, loaded - buffers):
            if row["schedule"] == "serial" and not past(writer.done, loaded - 1):
                break
            for operand in range(operands):
                reader.offer(
                    now, row[f"in{operand}_addr_bytes"] + tiles[loaded][0], tiles[loaded][1]
                )
            loaded += 1
        tile = len(computed)
        is_loaded = past(reader.done, (tile + 1) * operands - 1)
        if is_loaded and past(computed, tile - 1) and past(writer.done, tile - buffers):
            if row["compute_mode"] == "fixed":
                computed.append(now + row["compute_fixed_cycles"])
            else:
                vectors = -(-tiles[tile][1] // (row["lanes"] * row["element_bytes"]))
                computed.append(now + vectors + row["pipeline_depth_cycles"])
        if past(computed, stored):
            writer.offer(now, row["out_addr_bytes"] + tiles[stored][0], tiles[stored][1])
            stored += 1
        reader.issue_address(now)
        writer.issue_address(now)
        wanting = [channel for channel in (reader, writer) if channel.wants_port(now)]
        if len(wanting) == 2 and row["memory_port"] == "shared":
            wanting.remove(latest)
        for latest in wanting:
            latest.move_beat(now)
        now += 1
    return writer.done[-1] - 1
