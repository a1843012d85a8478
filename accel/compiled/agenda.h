// Commands in flight, and the queue of events in the order of accel/machine/agenda.py.
#pragma once

#include <deque>

#include "channel.h"

struct Flow;
struct TooLong {};

// As `EXACT_CYCLES` in sim/plan/by_op/batch.py. Below it, no sum of a transfer's times can overflow
// either.
template <class Number>
Number within_limit(Number cycle) {
  if (cycle >= Number(Int(1) << 52)) throw TooLong();
  return cycle;
}

// A command. Its place is used again once it has finished, so others name it with its serial.
struct Task {
  Int serial, kernel_cycles, offered;
  int unit, core, waits;
  Transfer transfer;
  Shape reads, writes;  // buffers
  std::vector<Task*> dependents;
};

struct Handle {
  Task* task = nullptr;
  Int serial = 0;

  bool is_in_flight() const { return task && task->serial == serial; }

  void hold_up(Task& later) const {
    if (!is_in_flight() || task == &later) return;
    task->dependents.push_back(&later);
    ++later.waits;
  }
};

// The places outlive a run, so that the next one allocates nothing.
class Tasks {
 public:
  void release_all() {
    spare_.clear();
    for (Task& task : all_) release(task);
  }

  Task& add(int unit, int core) {
    if (spare_.empty()) {
      all_.emplace_back();
      spare_.push_back(&all_.back());
    }
    Task& task = *spare_.back();
    spare_.pop_back();
    task.serial = ++serial_;
    task.unit = unit;
    task.core = core;
    return task;
  }

  void release(Task& task) {
    task.serial = task.waits = 0;
    task.reads.clear();
    task.writes.clear();
    task.dependents.clear();
    spare_.push_back(&task);
  }

 private:
  std::deque<Task> all_;
  std::vector<Task*> spare_;
  Int serial_ = 0;
};

// A task ends, or a flow starts, or else the arbiter wakes.
struct Event {
  Int cycle;
  int priority;
  unsigned alarm;
  Task* ending;
  Flow* starting;
};

class Agenda {
 public:
  Int now = 0;

  void end_at(Int cycle, Task& task) { add({cycle, 1 + task.core, 0, &task, nullptr}); }
  void start_at(Int cycle, Flow& flow) { add({cycle, 0, 0, nullptr, &flow}); }
  void wake_at(Int cycle, unsigned alarm) { add({cycle, 0, alarm, nullptr, nullptr}); }

  bool is_empty() const { return events_.empty(); }
  bool starts_flow_next() const {
    return !is_empty() && events_.back().cycle == now && events_.back().starting;
  }

  Event take() {
    Event event = events_.back();
    events_.pop_back();
    now = event.cycle;
    return event;
  }

 private:
  void add(const Event& event) {
    within_limit(event.cycle);
    size_t place = events_.size();
    events_.push_back(event);
    for (; place; --place) {
      const Event& other = events_[place - 1];
      if (other.cycle == event.cycle ? other.priority > event.priority : other.cycle > event.cycle)
        break;
      events_[place] = other;
    }
    events_[place] = event;
  }

  std::vector<Event> events_;  // the next is the last
};
