// shoal export: weights that plain PyTorch loads.
#include "store/export.h"

#include <cstdio>

#include "base/units.h"
#include "cli/commands.h"
#include "store/json.h"

namespace shoal::cli {

int execute(const ExportOptions& options) {
  const store::Exported exported = store::export_weights(
      options.run_dir, options.file,
      options.ema ? store::Weights::Averaged : store::Weights::Trained,
      [](const std::string& text) { std::fprintf(stderr, "shoal: warning: %s\n", text.c_str()); });
  const store::Json report{{"file", options.file},
                           {"snapshot", exported.snapshot},
                           {"step", exported.step},
                           {"tensors", exported.tensors},
                           {"bytes", exported.bytes}};
  const std::string words = fmt::format("Wrote {} tensors of step {} to {} ({}).", exported.tensors,
                                        exported.step, options.file, format_bytes(exported.bytes));
  std::puts((options.json ? store::to_text(report, 2) : words).c_str());
  return kExitDone;
}

}  // namespace shoal::cli
