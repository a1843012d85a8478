// The functions of native.pyi.
#include "core.h"

namespace {

constexpr Int EVENTS_BETWEEN_SIGNALS = 4096;

ChannelRules channel_rules(const Object& setup, bool writing) {
  Object hardware = setup["hardware"];
  return {hardware["dma"], hardware["memory"], setup["latency_cycles"].shape().at(writing),
          writing};
}

// As `Setup` in sim/plan/by_op/stopwatch.py.
struct Setup {
  explicit Setup(const Object& setup)
      : rules{channel_rules(setup, false), channel_rules(setup, true),
              setup["hardware"]["dma"]["setup_cycles"].integer(), setup["overlap"].is_true(),
              setup["takes_turns"].is_true()},
        layout{setup["loops"].shape(), setup["reduced"].shape(),
               setup["operands"].each([](const Object& operand) { return Operand(operand); }),
               setup["body"].each([](const Object& node) {
                 return node.each([](const Object& step) { return Step(step); });
               })},
        cores(setup["hardware"]["cores"].integer()),
        most_bursts(setup["most_bursts"].integer()),
        dram_bytes_per_cycle(setup["hardware"]["dram_bytes_per_cycle"].real()),
        is_contended(setup["is_contended"].is_true()) {}

  CoreRules rules;
  Layout layout;
  Int cores, most_bursts;
  double dram_bytes_per_cycle;
  bool is_contended;
  Tasks tasks;
};

// Each core gets a block of neighbouring jobs.
[[gnu::flatten]] Int run(Setup& setup, const Choice& choice) {
  Int jobs = 1, end = 0;
  for (Int loop : choice.order) jobs *= pieces(setup.layout.loops[loop], choice.tile[loop]);
  const Int count = std::min(setup.cores, jobs);
  Agenda agenda;
  Dram dram(agenda, setup.dram_bytes_per_cycle, setup.is_contended, setup.most_bursts);
  setup.tasks.release_all();
  std::vector<Core> cores;
  cores.reserve(count);
  for (int n = 0; n < count; ++n) {
    Stream stream(setup.layout, choice, pieces(n * jobs, count), pieces((n + 1) * jobs, count));
    cores.emplace_back(n, setup.rules, std::move(stream), setup.tasks, agenda, dram);
    cores.back().dispatch();
  }
  for (Int events = 1; !agenda.is_empty(); ++events) {
    if (events % EVENTS_BETWEEN_SIGNALS == 0 && PyErr_CheckSignals()) throw PythonError();
    Event event = agenda.take();
    if (event.ending) {
      end = agenda.now;
      cores[event.ending->core].retire(*event.ending);
    } else {
      dram.handle(event);
    }
  }
  return end;
}

template <class Function>
PyObject* for_python(Function function) {
  try {
    return function();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const TooLong&) {
    Py_RETURN_NONE;
  }
}

PyObject* prepare(PyObject*, PyObject* setup) {
  return for_python([&] { return capsule_of(new Setup(Object::borrowed(setup))); });
}

PyObject* cycles(PyObject*, PyObject* arguments) {
  return for_python([&] {
    Object given = Object::borrowed(arguments);
    Choice choice{given.item(1).shape(), given.item(2).shape(), given.item(3).shape(),
                  given.item(4).each([](const Object& by_kind) { return by_kind.shape(); })};
    return PyLong_FromLongLong(run(given.item(0).content<Setup>(), choice));
  });
}

PyObject* channel(PyObject*, PyObject* arguments) {
  return for_python([&] {
    Object given = Object::borrowed(arguments);
    return capsule_of(new ChannelRules(given.item(0), given.item(1), given.item(2).integer(),
                                       given.item(3).is_true()));
  });
}

// Gives the fields of a `Timing` in accel/cost/bursts.py, and then the DRAM's bytes.
PyObject* transfer(PyObject*, PyObject* arguments) {
  return for_python([&] {
    Object given = Object::borrowed(arguments);
    Channel channel(given.item(0).content<ChannelRules>());
    Transfer runs{given.item(1).shape(), given.item(2).shape(), given.item(3).integer(),
                  given.item(4).integer()};
    channel.resume(given.item(5));
    Timing timing = channel.time(runs, given.item(6).integer());
    return Py_BuildValue("LLLLOLLL", timing.first_beat, timing.data_end, timing.done,
                         channel.latest_address(), channel.state(timing.done).pointer(),
                         timing.beats, timing.bursts, timing.dram_bytes);
  });
}

PyMethodDef functions[] = {{"prepare", prepare, METH_O, nullptr},
                           {"cycles", cycles, METH_VARARGS, nullptr},
                           {"channel", channel, METH_VARARGS, nullptr},
                           {"transfer", transfer, METH_VARARGS, nullptr},
                           {}};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", nullptr, 0, functions};

}  // namespace

PyMODINIT_FUNC PyInit_native() { return PyModule_Create(&module); }
