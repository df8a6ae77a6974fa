// shoal._core: a worker's engine, for the Python package alone. Tensors cross by DLPack, so this
// does not link PyTorch. python/shoal/_core.pyi describes each call.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "bindings/array.h"
#include "bindings/devices.h"
#include "bindings/layers.h"
#include "bindings/parting.h"
#include "bindings/records.h"
#include "kernels/kernels.h"
#include "runtime/node.h"
#include "sync/spikes.h"

namespace shoal::bindings {
namespace {

namespace nb = nanobind;
using engine::Delivery;
using engine::Member;
using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;
using View = nb::ndarray<nb::numpy, float, nb::ndim<1>>;
using Piece = std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>;

std::span<float> span_of(const Floats& array) { return {array.data(), array.size()}; }

// A device pins whole pages, and no other array may be on them.
Array allocate(const std::shared_ptr<net::Arena>& arena, std::size_t elements, bool for_device) {
  const std::size_t bytes = elements * sizeof(float);
  const std::size_t page = device::page_size();
  net::Block block = arena->allocate(for_device ? (bytes / page + 2) * page : bytes);
  const std::size_t skipped =
      for_device ? -reinterpret_cast<std::uintptr_t>(block.bytes().data()) % page : 0;
  const std::span<float> values = block.floats().subspan(skipped / sizeof(float), elements);
  return {arena, std::move(block), values};
}

struct Answer : Delivery {
  bool leads = false;
};

class Engine {
 public:
  Engine(const std::map<std::string, nb::bytes>& variables, int worker, std::size_t threads,
         std::vector<int> signals, std::shared_ptr<device::Pipeline> pipeline)
      : pipeline_(std::move(pipeline)) {
    std::map<std::string, std::string> texts;
    for (const auto& [name, value] : variables) texts[name].assign(value.c_str(), value.size());
    runtime::NodeOptions options = runtime::node_options(texts);
    options.worker = worker;
    options.threads = threads;
    options.leave_signals = std::move(signals);
    options.pipeline = pipeline_;
    node_ = std::make_unique<runtime::Node>(std::move(options));
  }
  ~Engine() { close(); }

  void close() {
    // A forked child has the object, but not its threads.
    if (getpid() != pid_) static_cast<void>(node_.release());
    node_.reset();
  }

  runtime::Node& node() {
    if (!node_ || getpid() != pid_)
      throw Error("this job is closed, or belongs to another process");
    return *node_;
  }

  template <class Call>
  void tell(Call call) {
    node().post([call = std::move(call)](Member& member) mutable { call(member.worker()); });
  }

  // The engine reads or writes these arrays later, so they are kept alive here.
  void bind(std::uint32_t parameter, const Floats& array) {
    tell([parameter, values = span_of(array)](auto& worker) { worker.bind(parameter, values); });
    bound_[parameter] = array;
  }

  void offer(std::uint32_t parameter, wire::Slot slot, const Floats& array) {
    tell([=, values = span_of(array)](auto& worker) { worker.offer(parameter, slot, values); });
    offered_.push_back(array);
  }

  nb::object wait(double seconds) {
    runtime::Node& running = node();
    auto event = [&] {
      const nb::gil_scoped_release unlocked;
      return running.wait(from_seconds(seconds));
    }();
    if (auto* exit = std::get_if<engine::Exit>(&event)) return nb::cast(std::move(*exit));
    auto* delivery = std::get_if<Delivery>(&event);
    if (delivery == nullptr) return nb::none();
    if (delivery->exchanged) return nb::cast(std::move(*delivery->exchanged));
    offered_.clear();
    const bool leads = delivery->ledger && delivery->ledger->leader == running.id();
    return nb::cast(Answer{std::move(*delivery), leads});
  }

  void seal(std::uint64_t share, wire::SealedT sealed,
            const std::vector<std::pair<const Array*, bool>>& arrays) {
    std::vector<engine::GradientArray> gradients;
    gradients.reserve(arrays.size());
    for (const auto& [array, as_pushed] : arrays) {
      gradients.push_back({sealed.touched.at(gradients.size()), array->values, as_pushed});
    }
    tell([share, sealed = std::move(sealed), gradients = std::move(gradients)](
             auto& worker) mutable { worker.seal(ShareId{share}, std::move(sealed), gradients); });
  }

  void exchange(std::uint64_t stint, engine::Contribution contribution) {
    tell([stint, contribution = std::move(contribution)](auto& worker) mutable {
      worker.exchange(ShareId{stint}, std::move(contribution));
    });
  }

 private:
  const pid_t pid_ = getpid();
  // Outlives the node, which is closed without the lock that letting go of this may need.
  std::shared_ptr<device::Pipeline> pipeline_;
  std::map<std::uint32_t, Floats> bound_;
  std::vector<Floats> offered_;
  std::unique_ptr<runtime::Node> node_;
};

std::vector<Piece> pieces_of(const std::vector<wire::Piece>& pieces) {
  std::vector<Piece> tuples;
  tuples.reserve(pieces.size());
  for (const wire::Piece& piece : pieces)
    tuples.emplace_back(piece.step(), piece.begin(), piece.end());
  return tuples;
}

void bind_arrays(nb::module_& module) {
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  module.def(
      "change_mark", [](const Floats& array) { return kernels::change_mark(span_of(array)); },
      unlocked);
  module.def(
      "fingerprint",
      [](const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& array) {
        return fingerprint({static_cast<const std::byte*>(array.data()), array.nbytes()});
      },
      unlocked);
  nb::class_<Array>(module, "Array")
      .def(
          "numpy", [](Array& self) { return View(self.values.data(), {self.values.size()}); },
          nb::rv_policy::reference_internal)
      .def(
          "mark", [](const Array& self) { return kernels::change_mark(self.values); }, unlocked)
      .def(
          "fill",
          [](Array& self, const Floats& from, bool mark) -> std::uint64_t {
            if (from.size() != self.values.size()) throw Error("the gradient has the wrong size");
            if (mark) return kernels::copy_and_mark(span_of(from), self.values.data());
            kernels::stream_copy(span_of(from), self.values.data());
            return 0;
          },
          unlocked);
}

void bind_teamwork(nb::module_& module) {
  using engine::Contribution;
  using engine::Exchanged;
  nb::class_<wire::StintT>(module, "Stint")
      .def_ro("place", &wire::StintT::place)
      .def_ro("cuts", &wire::StintT::cuts)
      .def_prop_ro("block_end", [](const wire::StintT& self) { return self.stretch.block_end(); });
  nb::class_<Contribution>(module, "Contribution")
      .def("__init__",
           [](Contribution* self, std::string text) {
             (new (self) Contribution)->note.text = std::move(text);
           })
      .def_rw("ends_batch", &Contribution::ends_batch)
      .def("set_step",
           [](Contribution& self, double weight, double unit, std::vector<std::uint32_t> touched,
              const std::map<std::uint32_t, const Array*>& arrays) {
             self.note.weight = weight;
             self.note.unit = unit;
             self.note.touched = std::move(touched);
             for (const auto& [index, array] : arrays) self.gradients[index] = array->values;
           })
      .def("set_parcel",
           [](Contribution& self, const nb::bytes& bytes, std::vector<std::uint32_t> heirs) {
             const auto* data = static_cast<const std::byte*>(bytes.data());
             self.parcel.assign(data, data + bytes.size());
             self.heirs = std::move(heirs);
           });
  nb::class_<Exchanged>(module, "Exchanged")
      .def_ro("halted", &Exchanged::halted)
      .def_ro("seals", &Exchanged::seals)
      .def_ro("touched", &Exchanged::touched)
      .def_ro("norm", &Exchanged::norm)
      .def_ro("texts", &Exchanged::texts)
      .def_prop_ro("parcel", [](const Exchanged& self) {
        return nb::bytes(self.parcel.data(), self.parcel.size());
      });
}

void bind_events(nb::module_& module) {
  nb::class_<engine::Exit>(module, "Exit")
      .def_prop_ro("outcome", [](const engine::Exit& self) { return self.verdict.outcome; })
      .def_prop_ro("reason", [](const engine::Exit& self) { return self.verdict.reason; });
  nb::class_<Answer>(module, "Answer")
      .def_prop_ro("reply", [](const Answer& self) { return self.answer.reply; })
      .def_prop_ro("load", [](const Answer& self) { return self.answer.load; })
      .def_prop_ro("yes", [](const Answer& self) { return self.answer.yes; })
      .def_prop_ro("text", [](const Answer& self) { return self.answer.text; })
      .def_prop_ro("epoch", [](const Answer& self) { return self.answer.epoch; })
      .def_prop_ro(
          "share",
          [](const Answer& self) { return static_cast<std::uint64_t>(self.answer.share.id()); })
      .def_prop_ro("in_lap", [](const Answer& self) { return self.answer.lap != ShareId::None; })
      .def_prop_ro("stint", [](const Answer& self) { return self.answer.stint.get(); })
      .def_prop_ro("pieces", [](const Answer& self) { return pieces_of(self.answer.pieces); })
      .def_prop_ro("upcoming", [](const Answer& self) { return pieces_of(self.answer.upcoming); })
      .def_prop_ro("parameters", [](const Answer& self) { return self.answer.parameters; })
      .def_prop_ro("changed", [](const Answer& self) { return self.changed; })
      .def_prop_ro("leads", [](const Answer& self) { return self.leads; })
      .def_prop_ro("ledger", [](const Answer& self) { return self.ledger.get(); })
      .def_prop_ro(
          "replica",
          [](const Answer& self) { return nb::bytes(self.replica.data(), self.replica.size()); })
      .def("take_slot", [](Answer& self, std::uint32_t parameter, wire::Slot slot) {
        auto* values =
            new std::vector(std::move(self.slots.at(parameter).at(static_cast<std::size_t>(slot))));
        const nb::capsule owner(
            values, [](void* p) noexcept { delete static_cast<std::vector<float>*>(p); });
        return View(values->data(), {values->size()}, owner);
      });
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const std::map<std::string, nb::bytes>&, int, std::size_t, std::vector<int>,
                    std::shared_ptr<device::Pipeline>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("close", &Engine::close, nb::call_guard<nb::gil_scoped_release>())
      .def("bind", &Engine::bind, nb::arg(), nb::arg().noconvert())
      .def("offer", &Engine::offer)
      .def("wait", &Engine::wait)
      .def("seal", &Engine::seal)
      .def("exchange", &Engine::exchange)
      .def("ask",
           [](Engine& self, wire::RequestT request) {
             self.tell([request = std::move(request)](auto& worker) mutable {
               worker.ask(std::move(request));
             });
           })
      .def("enter",
           [](Engine& self, std::uint64_t epoch,
              const std::vector<std::pair<std::uint64_t, std::uint64_t>>& runs,
              std::uint64_t order) {
             wire::EnterT enter{{}, epoch, {}, order};
             for (const auto& [count, samples] : runs) enter.runs.emplace_back(count, samples);
             self.tell([enter = std::move(enter)](auto& worker) { worker.enter(enter); });
           })
      .def("donate",
           [](Engine& self, const nb::bytes& bytes) {
             const auto* data = static_cast<const std::byte*>(bytes.data());
             auto replica =
                 std::make_shared<const std::vector<std::byte>>(data, data + bytes.size());
             self.tell([replica = std::move(replica)](auto& worker) { worker.donate(replica); });
           })
      .def("allocate",
           [](Engine& self, std::size_t elements, bool for_device) {
             return allocate(self.node().memory(), elements, for_device);
           })
      .def("push",
           [](Engine& self, std::uint64_t share, std::uint32_t parameter, const Array& array) {
             const engine::GradientArray gradient{parameter, array.values};
             self.tell([share, gradient](auto& worker) { worker.push(ShareId{share}, gradient); });
           })
      .def("observe_piece",
           [](Engine& self, std::uint64_t samples, double seconds) {
             self.tell([=](auto& worker) { worker.observe_piece(samples, seconds); });
           })
      .def("notify",
           [](Engine& self, const std::string& text, bool warning) {
             self.node().post(
                 [=](Member& member) { warning ? member.warn(text) : member.inform(text); });
           })
      .def("leave", [](Engine& self) { self.node().post([](Member& member) { member.leave(); }); })
      .def("set_in_piece", [](Engine& self, bool in_piece) { self.node().set_in_piece(in_piece); })
      .def_prop_ro(
          "running_share",
          [](Engine& self) { return static_cast<std::uint64_t>(self.node().running_share()); })
      .def_prop_ro("uses_sockets", [](Engine& self) { return self.node().uses_sockets(); })
      .def_prop_ro("footprint", [](Engine& self) { return self.node().memory()->footprint(); });
}

}  // namespace

NB_MODULE(_core, module) {
  // A script may keep its job until the interpreter is gone.
  nb::set_leak_warnings(false);
  module.attr("Error") = nb::exception<Error>(module, "Error");
  module.def("part_at_exit", part_at_exit);
  module.def("damp_spike", [](double norm, double part_of_batch, double usual_norm) {
    const sync::Damping damping = sync::damp_spike(norm, part_of_batch, usual_norm);
    return std::pair(damping.factor, damping.usual_norm);
  });
  bind_records(module);
  bind_arrays(module);
  bind_devices(module);
  bind_teamwork(module);
  bind_events(module);
  bind_engine(module);
  bind_layers(module);
}

}  // namespace shoal::bindings
