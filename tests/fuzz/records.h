// A small job's record, with something in most of its fields.
#pragma once

#include <memory>

#include "engine/wire.h"

namespace shoal::fuzz {

inline wire::JobRecordT sample_record() {
  wire::JobRecordT record;
  record.charter = std::make_unique<wire::CharterT>();
  const auto describe = [](wire::TensorInfoT& tensor, const char* name, const char* dtype) {
    tensor.name = name;
    tensor.keys = {name};
    tensor.shape = {2, 3};
    tensor.dtype = dtype;
  };
  describe(record.charter->parameters.emplace_back(), "weight", "BF16");
  describe(record.charter->buffers.emplace_back(), "mask", "U8");
  record.charter->traits.emplace_back().key = "the dataset's length";

  record.ledger = std::make_unique<wire::LedgerT>();
  wire::LedgerT& ledger = *record.ledger;
  ledger.step = 7;
  ledger.schedule = "{}";
  ledger.parameters.emplace_back().slots = 1;
  ledger.buffers.emplace_back().data = {1, 0, 1, 0, 1, 0};
  ledger.groups.emplace_back().lr = 0.1;
  ledger.shares.emplace_back().end = 32;
  ledger.metrics.emplace_back().name = "loss";
  return record;
}

}  // namespace shoal::fuzz
