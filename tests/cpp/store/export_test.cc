#include "store/export.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "store/files.h"
#include "store/float_formats.h"
#include "store/manifest.h"
#include "store/safetensors.h"
#include "store/scratch.h"
#include "store/snapshot.h"

namespace shoal::store {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;
using Model = std::map<std::string, float>;

wire::TensorInfoT scalar(const std::string& name, const std::string& dtype,
                         const std::vector<std::string>& keys) {
  wire::TensorInfoT info;
  info.name = name;
  info.dtype = dtype;
  info.keys = keys;
  return info;
}

std::string file_of(const Model& model) {
  std::vector<NamedTensor> tensors;
  std::vector<float> values;
  for (const auto& [name, value] : model) {
    tensors.push_back({name, {"F32", {}}});
    values.push_back(value);
  }
  return safetensors_header(tensors) + std::string(text_of(std::as_bytes(std::span(values))));
}

class ExportTest : public ::testing::Test {
 protected:
  ExportTest() {
    record.charter = std::make_unique<wire::CharterT>();
    record.ledger = std::make_unique<wire::LedgerT>();
    record.charter->parameters = {scalar("tied", "BF16", {"in", "out"}),
                                  scalar("base", "F32", {"base"}), scalar("loose", "F32", {})};
    record.charter->buffers = {scalar("mask", "F32", {"mask"}), scalar("mean", "F16", {"mean"})};
    record.charter->ema_decay = 0.9;
    record.ledger->parameters.resize(3);
    record.ledger->parameters[0].slots = 0b10001;
    record.ledger->buffers.resize(1);
    record.ledger->buffers[0].index = 1;
    record.ledger->buffers[0].data = {0x00, 0x3c};
    const std::string frozen = file_of({{"tied", -1}, {"base", 5}, {"mask", 6}, {"mean", -1}});
    record.ledger->frozen = fingerprint(std::as_bytes(std::span(frozen)));
    test::write_text(frozen_path(run.path(), record.ledger->frozen), frozen);
  }

  void save_segments() {
    std::array<float, 2> values{2.001F, 3};
    const std::vector<engine::Segment> segments{
        {"tied", wire::Slot::Weights, 0, std::span(values).first(1)},
        {"tied", wire::Slot::Average, 0, std::span(values).last(1)}};
    finish(write_segments(run.path(), "step-1", MemberId{1}, segments));
  }

  void finish(const wire::SavedT& saved) {
    write_manifest(run.path(), saved.name, record, std::span(&saved, 1));
  }

  Model exported(Weights weights, const std::string& name = "out.safetensors") {
    export_weights(run.path(), run / name, weights, [](const auto& text) { FAIL() << text; });
    const MappedFile file(run / name);
    Model model;
    for (const auto& [key, tensor] : parse_safetensors(file.bytes())) {
      model[key] = decode_floats(tensor.data, tensor.type.dtype).at(0);
      EXPECT_EQ((tensor.data.data() - file.bytes().data()) % tensor.type.element_bytes(), 0U);
    }
    return model;
  }

  test::Scratch run;
  wire::JobRecordT record;
};

TEST_F(ExportTest, GathersEveryKeyInItsOwnDtype) {
  save_segments();
  EXPECT_THAT(exported(Weights::Trained),
              ElementsAre(Pair("base", 5), Pair("in", 2), Pair("mask", 6), Pair("mean", 1),
                          Pair("out", 2)));
  EXPECT_EQ(exported(Weights::Averaged),
            (Model{{"base", 5}, {"in", 3}, {"mask", 6}, {"mean", 1}, {"out", 3}}));
}

TEST_F(ExportTest, TakesParametersFromAReplica) {
  record.charter->replicated = true;
  finish(
      write_replica(run.path(), "step-1", bytes_of(file_of({{"model/tied", 7}, {"ema/tied", 8}}))));
  EXPECT_EQ(exported(Weights::Trained),
            (Model{{"base", 5}, {"in", 7}, {"mask", 6}, {"mean", 1}, {"out", 7}}));
  EXPECT_EQ(exported(Weights::Averaged).at("out"), 8);
}

TEST_F(ExportTest, RefusesWhatCannotBeDone) {
  EXPECT_THROW(exported(Weights::Trained), InputError);
  record.charter->ema_decay = 0;
  save_segments();
  EXPECT_THROW(exported(Weights::Averaged), InputError);
  EXPECT_THROW(exported(Weights::Trained, "snapshots"), InputError);
  EXPECT_THROW(exported(Weights::Trained, "absent/out"), InputError);
}

TEST_F(ExportTest, AFailureKeepsTheFileThatWasThere) {
  record.ledger->buffers[0].data.pop_back();
  save_segments();
  test::write_text(run / "out.safetensors", "before");
  EXPECT_THROW(exported(Weights::Trained), Error);
  EXPECT_EQ(test::read_text(run / "out.safetensors"), "before");
  EXPECT_EQ(names_in(run.path()).size(), 3U);
}

}  // namespace
}  // namespace shoal::store
