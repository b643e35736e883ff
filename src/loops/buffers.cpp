#include "loops/buffers.h"

#include "loops/arithmetic.h"

namespace insitu::loops {
namespace {

/// Measured. A page ahead, it crosses the boundaries at which the hardware's prefetcher stops.
constexpr int64_t kStreamDistance = 4096;

/// The address of the first lane and the distance to the next, if the lanes are evenly spaced.
struct Spacing {
  Index first;
  Index step;
};

std::optional<Spacing> spacing_of(const Frame& frame, const Index& bytes, const Lanes& lanes) {
  if (!frame.varies(bytes)) return Spacing{bytes, 0};
  auto affine = as_affine(bytes, {lanes.lane});
  if (!affine || frame.varies(affine->offset) || frame.varies(affine->strides[0]))
    return std::nullopt;
  return Spacing{affine->offset, affine->strides[0]};
}

/// Whether the lanes differ by more than their numbers, as they do after a lookup.
bool varies_beyond_lanes(const Frame& frame, const Index& bytes, const Lanes& lanes) {
  return frame.varies(substitute(bytes, {lanes.lane}, {0}));
}

void report(Frame& frame, size_t hook, const Buffer& buffer, const Location& at,
            const Lanes& lanes) {
  if (!buffer.tag) return;
  Writer& w = frame.writer();
  Register positions = frame.value(at.position);
  Register offsets = frame.value(at.bytes);
  bool many = positions.is_vector() || offsets.is_vector();
  w.loop(w.integer(0), w.integer(many ? lanes.count : 1), [&](Register lane) {
    Register real = many && lanes.mask ? w.lane(lanes.mask, lane) : w.constant({DType::Bool}, 1);
    w.branch(real, [&] {
      frame.tell_sanitizer(
          hook, {buffer.tag, w.lane(positions, lane), w.offset(buffer.base, w.lane(offsets, lane)),
                 w.integer(size_of(buffer.type.dtype))});
    });
  });
}

}  // namespace

Location locate(const Buffer& buffer, const Indices& indices) {
  Indices strides = buffer.strides;
  for (size_t d = 0; d < strides.size(); ++d) {
    if (buffer.type.shape[d] == 1 && buffer.offset == 0) strides[d] = 0;
  }
  Index position =
      buffer.tag ? linearize(indices, buffer.type.shape) * size_of(buffer.type.dtype) : 0;
  return {buffer.offset + dot(indices, strides), position};
}

Register read(Frame& frame, const Buffer& buffer, const Location& at, const Lanes& lanes,
              bool unchanging) {
  Writer& w = frame.writer();
  Type element{register_dtype(buffer.type.dtype)};
  Type vector{element.dtype, lanes.count};
  auto fetch = [&](Type type, const Index& bytes, Register mask) {
    Register address = frame.address(buffer.base, bytes);
    return unchanging ? w.load_unchanging(type, address, mask) : w.load(type, address, mask);
  };
  auto spacing = spacing_of(frame, at.bytes, lanes);
  Register value;
  if (spacing && spacing->step == 0) {
    value = fetch(element, spacing->first, {});
  } else if (spacing && spacing->step == size_of(element.dtype)) {
    value = fetch(vector, spacing->first, lanes.mask);
    if (buffer.is_streamed && spacing->first.constant_term() % kCacheLineBytes == 0)
      w.prefetch(frame.address(buffer.base, spacing->first + kStreamDistance));
  } else if (!lanes.mask && !varies_beyond_lanes(frame, at.bytes, lanes)) {
    value = w.constant(vector, 0);
    for (int32_t lane = 0; lane < lanes.count; ++lane) {
      Register one = fetch(element, substitute(at.bytes, {lanes.lane}, {lane}), {});
      value = w.pure(Op::Insert, vector, {value, one, w.integer(lane)});
    }
  } else {
    value = fetch(vector, at.bytes, lanes.mask);
  }
  report(frame,
         buffer.is_stage ? offsetof(abi::Sanitizer, load_stage) : offsetof(abi::Sanitizer, load),
         buffer, at, lanes);
  return value;
}

void write(Frame& frame, const Buffer& buffer, const Location& at, const Lanes& lanes,
           Register value) {
  Writer& w = frame.writer();
  value = w.widen(value, lanes.count);
  auto spacing = spacing_of(frame, at.bytes, lanes);
  if (lanes.count == 1 || (spacing && spacing->step == size_of(buffer.type.dtype))) {
    w.store(value, frame.address(buffer.base, spacing->first), lanes.mask);
  } else if (spacing && !lanes.mask) {
    for (int32_t lane = 0; lane < lanes.count; ++lane) {
      w.store(w.lane(value, w.integer(lane)),
              frame.address(buffer.base, spacing->first + spacing->step * lane));
    }
  } else {
    w.store(value, w.widen(frame.address(buffer.base, at.bytes), lanes.count), lanes.mask);
  }
  report(frame,
         buffer.is_stage ? offsetof(abi::Sanitizer, store_stage) : offsetof(abi::Sanitizer, store),
         buffer, at, lanes);
}

Location across(const Location& at, const Lanes& lanes, int64_t lane, int64_t width) {
  auto run = [&](const Index& start) {
    return substitute(start, {lanes.lane}, {lane}) + lanes.lane * width;
  };
  return {run(at.bytes), run(at.position)};
}

void transpose(std::vector<Register>& vectors) {
  Writer& w = *vectors[0].writer;
  for (int64_t block = std::ssize(vectors) / 2; block > 0; block /= 2) {
    for (int64_t i = 0; i < std::ssize(vectors); ++i) {
      if ((i & block) != 0) continue;
      std::vector<Register> pair = {vectors[i], vectors[i + block]};
      vectors[i] = w.pure(Op::Interleave, pair[0].type, pair, block);
      vectors[i + block] = w.pure(Op::Interleave, pair[0].type, pair, -block);
    }
  }
}

}  // namespace insitu::loops
