// The schema's tables, as Python sees them.
#pragma once

#include <nanobind/nanobind.h>

namespace shoal::bindings {

void bind_records(nanobind::module_& module);

}  // namespace shoal::bindings
