#include "driver/bundle_header.h"

#include <algorithm>
#include <cctype>

#include "runtime/abi.h"
#include "runtime/builtin.h"
#include "support/text.h"

namespace insitu {
namespace {

static_assert(abi::kVersion == 3, "the header below spells out abi::Context");

// "@" stands for the bundle's name, and "$" for it in capitals.
constexpr const char* kBundleInterface = R"(
/* Symbolic sizes, by their position in `sizes`; it may be NULL if there is none. */
static const char* const @_size_names[$_SIZE_COUNT + 1] = {%SIZE_NAMES%NULL};
static const char* const @_input_names[$_INPUT_COUNT + 1] = {%INPUT_NAMES%NULL};
static const char* const @_output_names[$_OUTPUT_COUNT + 1] = {%OUTPUT_NAMES%NULL};

/* What a call needs at some sizes. A dimension that depends on data is -1 until it has run. */
typedef struct @_extents {
  int64_t workspace_bytes;
  int64_t dimensions[%DIMENSION_COUNT% + 1]; /* Of every output, one after the other. */
} @_extents;

typedef struct @_context @_context;
typedef void (*@_task)(@_context*, const int64_t* arguments, int64_t tile, int64_t previous,
                       int64_t thread);
/* Runs `task` once for each tile below `tiles`, with `thread` below the call's count, and waits.
   `previous` is the tile that the same thread ran last in this launch, or -1. */
typedef void (*@_launcher)(@_context*, @_task task, const int64_t* arguments, int64_t tiles,
                           int64_t step);

struct @_context {
  void* const* inputs;
  void** outputs;
  const void* const* constants;
  void* arena;
  int64_t* sizes;
  @_extents* extents;
  int64_t threads, fault, fault_left, fault_right;
  @_launcher launch;
  void* (*allocate)(@_context*, int64_t slot, int64_t bytes);
  void (*builtin)(@_context*, int64_t builtin, const int64_t* parameters, void* const* tensors);
  const void *observe, *sanitizer;
  void* host;
};

int64_t @_insitu_prepare(@_context*);
int64_t @_insitu_run(@_context*);
)";

constexpr const char* kBundleSort = R"(
/* An unsigned number that sorts as the element does, with NaN last. */
static inline uint64_t @_sort_key(const char* row, int64_t dtype, int64_t column) {
  static const int widths[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  static const uint64_t infinities[] = {0x7c00, 0x7f80, 0x7f800000, 0x7ff0000000000000};
  const uint64_t sign = (uint64_t)1 << (8 * widths[dtype] - 1);
  uint64_t bits = 0;
  memcpy(&bits, row + column * widths[dtype], (size_t)widths[dtype]);
  if (dtype < 9) return dtype >= 1 && dtype <= 4 ? bits ^ sign : bits;
  if ((bits & (sign - 1)) > infinities[dtype - 9]) return UINT64_MAX;
  return bits & sign ? sign - (bits & (sign - 1)) : sign + bits;
}

static inline int @_sorts_before(const int64_t* p, const char* data, int64_t first, int64_t a,
                                 int64_t b) {
  const uint64_t left = @_sort_key(data, p[0], first + a), right = @_sort_key(data, p[0], first + b);
  return left == right ? a < b : (left < right) != (p[3] != 0);
}

/* Puts `entry` at `hole` of a heap whose top sorts last, and lets it sink. */
static inline void @_sink(const int64_t* p, const char* data, int64_t first, int64_t* heap,
                          int64_t count, int64_t hole, int64_t entry) {
  for (int64_t child; (child = 2 * hole + 1) < count; heap[hole] = heap[child], hole = child) {
    child += child + 1 < count && @_sorts_before(p, data, first, heap[child], heap[child + 1]);
    if (!@_sorts_before(p, data, first, entry, heap[child])) break;
  }
  heap[hole] = entry;
}

/* The first p[4] positions of each row's stable order. */
static inline void @_top_k(const int64_t* p, void* const* tensors) {
  const char* data = (const char*)tensors[0];
  for (int64_t row = 0; p[4] > 0 && row < p[1]; ++row) {
    const int64_t first = row * p[2];
    int64_t* heap = (int64_t*)tensors[1] + row * p[4];
    for (int64_t i = p[4]; i-- > 0;) @_sink(p, data, first, heap, p[4], i, i);
    for (int64_t i = p[4]; i < p[2]; ++i) {
      if (@_sorts_before(p, data, first, i, heap[0])) @_sink(p, data, first, heap, p[4], 0, i);
    }
    for (int64_t i = p[4]; i-- > 1;) {
      const int64_t last = heap[0];
      @_sink(p, data, first, heap, i, 0, heap[i]);
      heap[i] = last;
    }
  }
}
)";

constexpr const char* kBundleRandom = R"(
/* Weak, so that all the files which include this header share one. */
extern uint64_t @_seed[3];
__attribute__((weak)) uint64_t @_seed[3]; /* Whether it is set, its value, and the calls since. */

/* Starts the random numbers again, as a function of `seed`. Until then each call takes a seed from
   the system. No call may be running. */
static inline void @_set_seed(uint64_t seed) { @_seed[0] = 1, @_seed[1] = seed, @_seed[2] = 0; }

static inline int @_next_random_state(uint64_t* state) {
  state[0] = @_seed[1];
  state[1] = state[2] = __atomic_fetch_add(&@_seed[2], 1, __ATOMIC_RELAXED);
  return @_seed[0] != 0 ? 0 : getentropy(state, sizeof *state);
}
)";

constexpr const char* kBundleHooks = R"(
typedef struct @_call {
  @_launcher launch;
  uint64_t random_state[3];
  void* slots[%SLOTS% + 1];
} @_call;

/* Sizes that depend on data come from the heap. */
static inline void* @_allocate(@_context* context, int64_t slot, int64_t bytes) {
  void** held = ((@_call*)context->host)->slots + slot;
  free(*held);
  *held = aligned_alloc(64, ((size_t)bytes + 64) / 64 * 64);
  if (*held == NULL) context->fault = -1;
  return *held;
}

static inline void @_builtin(@_context* context, int64_t builtin, const int64_t* parameters,
                             void* const* tensors) {
  (void)context, (void)builtin, (void)parameters, (void)tensors;%BUILTINS%
}

/* The code assumes that arithmetic rounds to nearest, keeps subnormal numbers and never traps.
   This gives the thread's controls, and sets them to `*wanted`, or to those defaults. */
static inline uint64_t @_swap_float_mode(const uint64_t* wanted) {
#if defined(__x86_64__)
  const uint64_t before = __builtin_ia32_stmxcsr(), mode = wanted != NULL ? *wanted : 0x1f80;
  if ((before ^ mode) >> 6 != 0) __builtin_ia32_ldmxcsr((unsigned)mode);
#else
  uint64_t before, mode = wanted != NULL ? *wanted : 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(before));
  if (before != mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#endif
  return before;
}

/* `wrapped` is a task and its arguments. */
static inline void @_run_tile(@_context* context, const int64_t* wrapped, int64_t tile,
                              int64_t previous, int64_t thread) {
  const uint64_t mode = @_swap_float_mode(NULL);
  ((@_task)wrapped[0])(context, (const int64_t*)wrapped[1], tile, previous, thread);
  @_swap_float_mode(&mode);
}

static inline void @_launch(@_context* context, @_task task, const int64_t* arguments,
                            int64_t tiles, int64_t step) {
  const int64_t wrapped[] = {(int64_t)task, (int64_t)arguments};
  ((@_call*)context->host)->launch(context, @_run_tile, wrapped, tiles, step);
}
)";

constexpr const char* kBundleFunctions = R"(
/* The text for a status that a function below returned. */
static inline const char* @_message(int64_t status) {
  static const char* const messages[] = {
      "the system gives no random seed", "a size is out of range", "out of memory", "done",%FAULTS%
  };
  return messages[status + 3];
}

static inline int64_t @_prepare(@_context* context, const int64_t* sizes) {
  static const int64_t bounds[$_SIZE_COUNT + 1] = {%BOUNDS%0};
  static const int positions[$_SIZE_COUNT + 1] = {%POSITIONS%-1};
  for (int i = 0; positions[i] >= 0; ++i) {
    if (sizes[i] < 0 || (bounds[i] >= 0 && sizes[i] > bounds[i])) return -2;
    context->sizes[positions[i]] = sizes[i];
  }
  return @_insitu_prepare(context);
}

/* The workspace and the outputs' shapes for a call on `threads` threads. Returns 0 if all is well. */
static inline int64_t @_measure(const int64_t* sizes, int64_t threads, @_extents* extents) {
  int64_t all_sizes[%ALL_SIZES% + 1] = {0};
  @_context context;
  memset(&context, 0, sizeof context);
  context.sizes = all_sizes;
  context.extents = extents;
  context.threads = threads;
  return @_prepare(&context, sizes);
}

/* One call, with tiles run by `launch` on `threads` threads. Returns 0 if all is well.

   `weights` holds @.weights, and it and `workspace` are aligned to 64 bytes. Tensors are row-major
   and do not overlap. Only a donated input is written. An output whose size depends on data is
   put in `outputs` by the call, and is the caller's to free. */
static inline int64_t @_run_on(@_launcher launch, int64_t threads, const void* weights,
                               const int64_t* sizes, void* const* inputs, void** outputs,
                               void* workspace, @_extents* extents) {
  static const size_t offsets[] = {%OFFSETS%$_WEIGHT_BYTES};
  const void* constants[sizeof offsets / sizeof *offsets];
  int64_t all_sizes[%ALL_SIZES% + 1] = {0};
  @_call call = {launch, {0}, {NULL}};
  @_context context;
  for (size_t i = 0; i < sizeof offsets / sizeof *offsets; ++i) {
    constants[i] = (const void*)((uintptr_t)weights + offsets[i]);
  }
  memset(&context, 0, sizeof context);
  context.inputs = inputs;
  context.outputs = outputs;
  context.constants = constants;
  context.arena = workspace;
  context.sizes = all_sizes;
  context.extents = extents;
  context.threads = threads;
  context.launch = @_launch;
  context.allocate = @_allocate;
  context.builtin = @_builtin;
  context.host = &call;%KNOWN%%RANDOM%
  int64_t status = @_prepare(&context, sizes);
  if (status == 0) status = @_insitu_run(&context);
  for (int i = status == 0 ? $_OUTPUT_COUNT : 0; i < %SLOTS%; ++i) {
    if (call.slots[i] != NULL) free(call.slots[i]);
  }
  return status;
}

static inline void @_launch_alone(@_context* context, @_task task, const int64_t* arguments,
                                  int64_t tiles, int64_t step) {
  (void)step;
  for (int64_t tile = 0; tile < tiles; ++tile) task(context, arguments, tile, tile - 1, 0);
}

/* One call on the caller's thread alone. */
static inline int64_t @_run(const void* weights, const int64_t* sizes, void* const* inputs,
                            void** outputs, void* workspace, @_extents* extents) {
  return @_run_on(@_launch_alone, 1, weights, sizes, inputs, outputs, workspace, extents);
}

#ifdef __cplusplus
}
#endif
#endif
)";

/// A C string that is also safe inside a comment, and holds none of this file's placeholders.
std::string c_literal(std::string_view text) {
  constexpr std::string_view kPlain = " _-.,:;=+/()[]{}<>'";
  std::string literal = "\"";
  for (const char c : text) {
    const bool plain = std::isalnum(c & 0xff) != 0 || kPlain.find(c) != std::string_view::npos;
    literal += plain && c > 0 ? std::string(1, c) : fmt::format("\\{:03o}", c & 0xff);
  }
  return literal + "\"";
}

std::string c_literals(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += c_literal(name) + ", ";
  return text;
}

bool calls(const Program& program, Builtin builtin) {
  return (program.builtins & bit_of(builtin)) != 0;
}

/// The functions behind the context, with only the builtins that the code calls.
std::string bundle_hooks(const Program& program) {
  std::string text;
  std::string cases;
  const auto add = [&](Builtin builtin, const char* functions, const char* statement) {
    if (!calls(program, builtin)) return;
    text += functions;
    cases += fmt::format("\n  if (builtin % {} == {}) {};", 1 << abi::kBuiltinBits,
                         static_cast<int>(builtin), statement);
  };
  add(Builtin::TopK, kBundleSort, "@_top_k(parameters, tensors)");
  add(Builtin::RandomState, kBundleRandom,
      "memcpy(tensors[0], ((@_call*)context->host)->random_state, 3 * sizeof(uint64_t))");
  text += kBundleHooks;
  replace_all(text, "%BUILTINS%", cases);
  return text;
}

std::string bundle_summary(const Program& program) {
  std::string text = fmt::format("/* Made by insitu for {}, CPU {}. Link with @.o and -lm.\n\n",
                                 program.triple, program.cpu);
  const auto list = [&](const char* kind, const std::vector<Program::Port>& ports) {
    for (size_t i = 0; i < ports.size(); ++i) {
      text += fmt::format("   {}[{}] is {}, {}{}\n", kind, i, c_literal(ports[i].name),
                          c_literal(type_text(ports[i])), ports[i].donated ? ", donated" : "");
    }
  };
  list("inputs", program.signature.inputs);
  list("outputs", program.signature.outputs);
  return text + "*/\n#ifndef $_INSITU_H\n#define $_INSITU_H\n\n" +
         "#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n" +
         (calls(program, Builtin::RandomState) ? "#include <sys/random.h>\n\n" : "\n") +
         "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
}

/// Fills in the sizes that a caller gives, and returns their count.
size_t fill_in_sizes(std::string& text, const Program& program) {
  std::vector<std::string> names;
  std::string bounds;
  std::string positions;
  for (size_t i = 0; i < program.sizes.size(); ++i) {
    if (!program.sizes[i].from_input) continue;
    names.push_back(program.sizes[i].name);
    bounds += fmt::format("{}, ", program.sizes[i].at_most);
    positions += fmt::format("{}, ", i);
  }
  replace_all(text, "%SIZE_NAMES%", c_literals(names));
  replace_all(text, "%BOUNDS%", bounds);
  replace_all(text, "%POSITIONS%", positions);
  replace_all(text, "%ALL_SIZES%", std::to_string(program.sizes.size()));
  return names.size();
}

void fill_in_faults(std::string& text, const Program& program) {
  std::string messages;
  for (const Program::Fault& fault : program.faults) {
    std::string message = Error(fault.text, fault.place).what();
    for (const char* number : {"{0}", "{1}"}) replace_all(message, number, "_");
    messages += "\n      " + c_literal(message) + ",";
  }
  messages += "\n      \"an input that decides the model's structure has other values\"";
  std::string checks;
  for (size_t i = 0; i < program.signature.inputs.size(); ++i) {
    const Program::Port& input = program.signature.inputs[i];
    if (input.known_bytes.empty()) continue;
    checks += fmt::format("\n  if (memcmp(inputs[{}], {}, {}) != 0) return {};", i,
                          c_literal(input.known_bytes), input.known_bytes.size(),
                          program.faults.size() + 1);
  }
  replace_all(text, "%FAULTS%", messages);
  replace_all(text, "%KNOWN%", checks);
}

/// Returns the bytes of all the weights.
int64_t fill_in_offsets(std::string& text, const Program& program) {
  std::string offsets;
  int64_t total = 0;
  for (size_t i = 0; i < program.constants.size(); ++i) {
    offsets += fmt::format("{},{}", total, i % 8 == 7 ? "\n      " : " ");
    total += padded_size(program.constants[i]);
  }
  replace_all(text, "%OFFSETS%", offsets);
  return total;
}

}  // namespace

std::string bundle_header(const Program& program, const std::string& name) {
  const auto& [inputs, outputs] = program.signature;
  std::string body = kBundleInterface + bundle_hooks(program) + kBundleFunctions;
  size_t dimensions = 0;
  for (const Program::Port& output : outputs) dimensions += output.shape.size();
  replace_all(body, "%DIMENSION_COUNT%", std::to_string(dimensions));
  replace_all(body, "%INPUT_NAMES%", c_literals(names_of(inputs)));
  replace_all(body, "%OUTPUT_NAMES%", c_literals(names_of(outputs)));
  replace_all(body, "%SLOTS%", std::to_string(program.allocation_slots));
  replace_all(body, "%RANDOM%",
              calls(program, Builtin::RandomState)
                  ? "\n  if (@_next_random_state(call.random_state) != 0) return -3;"
                  : "");
  fill_in_faults(body, program);
  const size_t sizes = fill_in_sizes(body, program);
  const int64_t weight_bytes = fill_in_offsets(body, program);

  std::string text = bundle_summary(program) +
                     fmt::format(
                         "#define $_INPUT_COUNT {}\n#define $_OUTPUT_COUNT {}\n"
                         "#define $_SIZE_COUNT {}\n#define $_WEIGHT_BYTES {}\n",
                         inputs.size(), outputs.size(), sizes, weight_bytes) +
                     body;
  std::string capitals = name;
  for (char& letter : capitals) letter = static_cast<char>(std::toupper(letter));
  replace_all(text, "@", name);
  replace_all(text, "$", capitals);
  return text;
}

}  // namespace insitu
