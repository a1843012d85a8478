// One core starts each command when its buffers allow: the rules of accel/machine/core.py.
#pragma once

#include "dram.h"
#include "stream.h"

constexpr Int MOST_IN_FLIGHT = 1024;

struct CoreRules {
  ChannelRules reading, writing;
  Int setup_cycles;
  bool overlap, takes_turns;
};

class Core {
 public:
  Core(int number, const CoreRules& rules, Stream stream, Tasks& tasks, Agenda& agenda, Dram& dram)
      : number_(number),
        rules_(rules),
        stream_(std::move(stream)),
        tasks_(tasks),
        agenda_(agenda),
        dram_(dram),
        contents_(stream_.buffers()),
        flows_{{Channel(rules.reading)}, {Channel(rules.writing)}} {}

  // Issue commands, pausing at a load whose buffer is not free.
  void dispatch() {
    const Handle& load = latest_[LOAD];
    while (!(load.is_in_flight() && load.task->waits) && in_flight_ <= MOST_IN_FLIGHT) {
      while (issued_ == made_.size()) {
        made_.clear();
        issued_ = 0;
        if (!stream_.next([&](int unit) -> Task& { return make(unit); })) return;
      }
      issue(*made_[issued_++]);
    }
  }

  void retire(Task& task) {
    --in_flight_;
    for (Task* dependent : task.dependents)
      if (!--dependent->waits) start(*dependent);
    tasks_.release(task);
    dispatch();
  }

 private:
  // Who last wrote a buffer, and who has read it since.
  struct Contents {
    Handle writer, readers[UNITS];
  };

  Task& make(int unit) {
    made_.push_back(&tasks_.add(unit, number_));
    return *made_.back();
  }

  void issue(Task& task) {
    Handle own{&task, task.serial};
    bool is_kernel = task.unit >= FIRST_COMPUTE_UNIT;
    if (is_kernel) latest_[task.unit].hold_up(task);
    if (is_kernel ? rules_.takes_turns : task.unit == LOAD && !rules_.overlap)
      latest_[STORE].hold_up(task);
    for (Int buffer : task.reads) {
      contents_[buffer].readers[task.unit] = own;
      contents_[buffer].writer.hold_up(task);
    }
    for (Int buffer : task.writes) {
      for (const Handle& reader : contents_[buffer].readers) reader.hold_up(task);
      contents_[buffer] = {own, {}};
    }
    latest_[task.unit] = own;
    ++in_flight_;
    if (!task.waits) start(task);
  }

  void start(Task& task) {
    if (task.unit >= FIRST_COMPUTE_UNIT)
      return agenda_.end_at(agenda_.now + task.kernel_cycles, task);
    Flow& flow = flows_[task.unit];
    task.offered = std::max(agenda_.now, queue_free_) + rules_.setup_cycles;
    queue_free_ = within_limit(task.offered + flow.channel.flush_cycles(task.transfer));
    dram_.offer(flow, task);
  }

  int number_;
  const CoreRules& rules_;
  Stream stream_;
  Tasks& tasks_;
  Agenda& agenda_;
  Dram& dram_;
  std::vector<Contents> contents_;  // by buffer
  Flow flows_[2];
  Handle latest_[UNITS];
  std::vector<Task*> made_;  // the latest step's
  size_t issued_ = 0;
  Int in_flight_ = 0, queue_free_ = 0;
};
