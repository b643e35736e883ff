#include "loops/nest.h"

#include <algorithm>
#include <span>

#include "loops/arithmetic.h"
#include "loops/prefetch.h"

namespace insitu::loops {
namespace {

/// The part of one axis that a nest covers.
struct Span {
  Index first;
  Index count;  ///< May be zero or less.
  Index most;   ///< A bound on `count` that holds no axis.
};

bool is_multiple(const Index& a, int64_t factor) {
  auto atom_is_multiple = [&](const Atom& atom) {
    return (atom->kind == AtomKind::Min || atom->kind == AtomKind::Max) &&
           is_multiple(atom->left, factor) && is_multiple(atom->right, factor);
  };
  return a.constant_term() % factor == 0 &&
         std::all_of(a.terms().begin(), a.terms().end(), [&](const Term& term) {
           return term.coefficient % factor == 0 ||
                  std::any_of(term.atoms.begin(), term.atoms.end(), atom_is_multiple);
         });
}

class NestWriter {
 public:
  NestWriter(TaskScope& scope, const Piece& piece, Source destination,
             const std::vector<Span>& spans, const tile::LoopNest& nest)
      : scope_(scope),
        frame_(scope.frame),
        writer_(frame_.writer()),
        piece_(piece),
        source_(destination),
        spans_(spans),
        nest_(nest),
        destination_(scope.buffers.at(destination)),
        written_(locate(destination_, piece.write)),
        evaluator_(scope, nest, piece.body),
        rows_(flatten(nest.rows)),
        columns_(flatten(nest.columns)),
        values_(piece.axes.size()) {
    if (!piece.lookups.empty()) return;
    reductions_ = find_unconditional(ScalarOp::Reduce, piece.body);
    epilogue_loads_ = find_unconditional(ScalarOp::Load, piece.body);
  }

  void write_loops() {
    Index tiles = ceil_div(rows_.count, nest_.row_count) *
                  ceil_div(columns_.count, nest_.lanes * nest_.vectors) *
                  flatten(nest_.outer).count;
    for (const tile::Prefetch& each : nest_.prefetches)
      prefetchers_.emplace_back(scope_, each, tiles);
    each_point(outermost(), [&] { inner_loops(); });
  }

 private:
  void each_point(std::span<const size_t> axes, const std::function<void()>& body) {
    if (axes.empty()) return body();
    const Span& span = spans_[axes[0]];
    frame_.loop(span.count, span.most, [&](const Index& i) {
      values_[axes[0]] = span.first + i;
      each_point(axes.subspan(1), body);
    });
  }

  std::vector<size_t> outermost() const {
    return nest_.has_passes ? std::vector<size_t>() : nest_.outer;
  }
  std::vector<size_t> passes() const {
    return nest_.has_passes ? nest_.outer : std::vector<size_t>();
  }

  void inner_loops() {
    if (falls_back_as_one()) {
      branch_to_fallback();
    } else if (nest_.rows_outside) {
      each_row_tile([&](const Rows& rows) {
        each_column_tile([&](const Columns& columns) { register_tile(rows, columns); });
      });
    } else {
      each_column_tile([&](const Columns& columns) {
        auto prefetch = start_prefetching(columns);
        each_point(passes(), [&] {
          each_row_tile([&](const Rows& rows) { register_tile(rows, columns, prefetch); });
        });
      });
    }
  }

  /// Several axes as one.
  struct Group {
    std::vector<size_t> axes;
    Indices counts;
    Index count = 1;
    Index most = 1;
  };
  struct Rows {
    Index first;
    int64_t count = 1;
    bool are_real = true;  ///< None of them is past the end.
  };
  struct Columns {
    Index first;
    int64_t vectors = 1;
    Lanes lanes;
  };

  /// Whether the body is a fallback whose condition the outer loops settle.
  bool falls_back_as_one() const {
    if (!piece_.body->is_fallback) return false;
    Indices axes;
    bool is_load = true;
    visit(piece_.body->args[0], [&](const Scalar& node) {
      is_load = is_load && node->op == ScalarOp::Load;
      for (const Index& index : node->indices) collect_axes(index, axes);
    });
    for (size_t axis : nest_.outer) std::erase(axes, piece_.axes[axis]);
    return is_load && axes.empty();
  }

  /// Gives each side the inner loops of its own. The slow side's are not unrolled, to stay small.
  void branch_to_fallback() {
    std::vector<Span> spans = spans_;
    for (size_t axis : nest_.outer) spans[axis] = {values_[axis], 1, 1};
    auto write_side = [&](size_t side, const tile::LoopNest& nest) {
      Piece piece = piece_;
      piece.body = piece_.body->args[side];
      NestWriter(scope_, piece, source_, spans, nest).write_loops();
    };
    tile::LoopNest rolled = nest_;
    rolled.outer.insert(rolled.outer.end(), nest_.unrolled.begin(), nest_.unrolled.end());
    rolled.unrolled.clear();
    Point point{piece_.axes, values_};
    writer_.branch(
        evaluator_.evaluate(piece_.body->args[0], point), [&] { write_side(1, nest_); },
        [&] { write_side(2, rolled); });
  }

  Group flatten(const std::vector<size_t>& axes) const {
    Group group{axes};
    for (size_t axis : axes) {
      group.counts.push_back(max(spans_[axis].count, 0));
      group.most = group.most * spans_[axis].most;
    }
    group.count = product(group.counts);
    return group;
  }

  void place(const Group& group, const Index& flat, Indices& values) const {
    Indices offsets = delinearize(flat, group.counts);
    for (size_t i = 0; i < offsets.size(); ++i)
      values[group.axes[i]] = spans_[group.axes[i]].first + offsets[i];
  }

  void each_row_tile(const std::function<void(const Rows&)>& body) {
    int64_t step = nest_.row_count;
    bool even = is_multiple(rows_.count, step);
    if (even || nest_.last_rows == tile::LastRows::Repeated) {
      frame_.loop(ceil_div(rows_.count, step), ceil_div(rows_.most, step),
                  [&](const Index& i) { body({i * step, step, even}); });
      return;
    }
    if (nest_.last_rows == tile::LastRows::Shorter) {
      const Index all = ceil_div(rows_.count, step);
      const Index shorter = min(all * step - rows_.count, all);
      const bool are_real = provably_at_most(all * (step - 1), rows_.count);
      frame_.loop(all - shorter, ceil_div(rows_.most, step),
                  [&](const Index& i) { body({i * step, step}); });
      frame_.loop(shorter, step, [&](const Index& i) {
        body({(all - shorter) * step + i * (step - 1), step - 1, are_real});
      });
      return;
    }
    Index whole = floor_div(rows_.count, step);
    frame_.loop(whole, floor_div(rows_.most, step),
                [&](const Index& i) { body({i * step, step}); });
    frame_.loop(mod(rows_.count, step), step, [&](const Index& i) { body({whole * step + i}); });
  }

  /// Whole register tiles, then single vectors. The last is masked, never overlapped.
  void each_column_tile(const std::function<void(const Columns&)>& body) {
    if (nest_.columns.empty()) {
      body({});
      return;
    }
    int64_t lanes = nest_.lanes;
    int64_t block = lanes * nest_.vectors;
    const Index& count = columns_.count;
    Index blocks = floor_div(count, block);
    frame_.loop(blocks, floor_div(columns_.most, block), [&](const Index& i) {
      body({i * block, nest_.vectors, evaluator_.make_lanes(lanes)});
    });
    if (is_multiple(count, block)) return;
    frame_.loop(
        ceil_div(count, lanes) - blocks * nest_.vectors, nest_.vectors, [&](const Index& i) {
          Index first = blocks * block + i * lanes;
          bool whole = is_multiple(count, lanes);
          body({first, 1,
                evaluator_.make_lanes(lanes, whole ? std::nullopt : std::optional(count - first))});
        });
  }

  /// The points of one row of a register tile.
  std::vector<Point> points_of(const Index& row, const Columns& columns) const {
    std::vector<Point> points;
    Indices values = values_;
    place(rows_, row, values);
    Group unrolled = flatten(nest_.unrolled);
    for (int64_t u = 0; u < unrolled.count.constant_term(); ++u) {
      place(unrolled, u, values);
      for (int64_t v = 0; v < columns.vectors; ++v) {
        place(columns_, columns.first + v * columns.lanes.count + columns.lanes.lane, values);
        points.push_back({piece_.axes, values, columns.lanes});
      }
    }
    return points;
  }

  /// Loads each square of as many rows as lanes along its rows, where that is contiguous.
  void transpose_loads(std::vector<Point>& points, const Columns& columns) {
    for (int64_t v = 0; v < columns.vectors; ++v) {
      std::vector<Point*> square;
      for (int64_t r = 0; r < columns.lanes.count; ++r)
        square.push_back(&points[r * columns.vectors + v]);
      for (const Scalar& load : epilogue_loads_) evaluator_.load_across(load, square);
    }
  }

  /// Stores a square as vectors along its rows, if the destination is contiguous that way.
  bool store_across(std::vector<Point>& points) {
    const Lanes& lanes = points[0].lanes;
    int64_t width = size_of(piece_.body.dtype());
    Location first = written_at(points[0]);
    if (std::ssize(points) != lanes.count || !piece_.lookups.empty()) return false;
    for (int64_t r = 1; r < lanes.count; ++r) {
      if (!written_at(points[r]).follows(first, r * width)) return false;
    }
    std::vector<Register> vectors;
    for (Point& point : points)
      vectors.push_back(writer_.widen(evaluator_.evaluate(piece_.body, point), lanes.count));
    transpose(vectors);
    for (int64_t column = 0; column < lanes.count; ++column)
      write(frame_, destination_, across(first, lanes, column, width), lanes, vectors[column]);
    return true;
  }

  EachTrip start_prefetching(const Columns& columns) {
    if (!nest_.prefetch || reductions_.size() != 1 || columns.vectors != nest_.vectors) return {};
    for (size_t axis : passes()) values_[axis] = spans_[axis].first;
    const Group passing = flatten(passes());
    PanelWalk walk{.sum = reductions_[0],
                   .point = points_of(0, columns)[0],
                   .first_column = columns.first,
                   .columns = columns_.count,
                   .row_tiles = passing.count * ceil_div(rows_.count, nest_.row_count),
                   .most_row_tiles = passing.most * ceil_div(rows_.most, nest_.row_count)};
    for (size_t axis : outermost()) {
      if (spans_[axis].most != 1) walk.outer_axis = axis;
    }
    return prefetch_next_panel(scope_, evaluator_, nest_, walk);
  }

  void register_tile(const Rows& rows, const Columns& columns, const EachTrip& prefetch = {}) {
    const Index& first_row = rows.first;
    int64_t row_count = rows.count;
    bool even = rows.are_real;
    std::vector<Point> points;
    for (int64_t r = 0; r < row_count; ++r) {
      Index row = first_row + r;
      // Rows past the end repeat the last one, and are not stored.
      if (!even && r > 0) row = frame_.bind(rows_.most, frame_.value(min(row, rows_.count - 1)));
      for (Point& point : points_of(row, columns)) points.push_back(std::move(point));
    }
    for (WindowPrefetcher& each : prefetchers_) each.fetch_share();
    if (nest_.prefetch && !reductions_.empty()) prefetch_epilogue(points);
    for (const Scalar& reduction : reductions_) evaluator_.reduce(reduction, points, prefetch);
    size_t width = points.size() / row_count;
    if (nest_.transposes && row_count == columns.lanes.count && !columns.lanes.mask) {
      transpose_loads(points, columns);
      if (store_across(points)) return;
    }
    if (nest_.roll_epilogue && row_count > 1) {
      finish_in_loop(points, rows, columns);
      return;
    }
    // A load that follows a store at a multiple of the page size from it would wait for that store.
    for (Point& point : points) {
      for (const Scalar& load :
           row_count > 1 && !reductions_.empty() ? epilogue_loads_ : std::vector<Scalar>())
        evaluator_.evaluate(load, point);
    }
    for (int64_t r = 0; r < row_count; ++r) {
      auto begin = points.begin() + static_cast<int>(r * width);
      std::vector<Point> row(begin, begin + static_cast<int>(width));
      if (even || r == 0) {
        finish(row);
      } else {
        writer_.branch(less(frame_.value(first_row + r), frame_.value(rows_.count)),
                       [&] { finish(row); });
      }
    }
  }

  /// The rows of a tile lie far apart in the result and in a residual, where no hardware
  /// prefetcher follows. The reduction leaves time to fetch them.
  void prefetch_epilogue(const std::vector<Point>& points) {
    auto fetch = [&](const Buffer& buffer, const std::function<Index(const Point&)>& bytes_at) {
      std::optional<Index> last;
      for (const Point& point : points) {
        Index bytes = substitute(bytes_at(point), {point.lanes.lane}, {0});
        auto distance = last ? (bytes - *last).as_constant() : std::nullopt;
        if (distance && std::abs(*distance) < kCacheLineBytes) continue;
        writer_.prefetch(frame_.address(buffer.base, bytes));
        last = bytes;
      }
    };
    fetch(destination_, [&](const Point& point) { return point.resolve(written_.bytes); });
    for (const Scalar& load : epilogue_loads_) {
      fetch(scope_.buffers.at(load->source),
            [&](const Point& point) { return evaluator_.location(load, point).bytes; });
    }
  }

  void finish_in_loop(const std::vector<Point>& points, const Rows& rows, const Columns& columns) {
    auto width = static_cast<int64_t>(points.size()) / rows.count;
    struct Parked {
      Register slot;
      Type type;
      int64_t bytes;
    };
    std::vector<Parked> parked;
    for (const Scalar& reduction : reductions_) {
      Type type = points[0].known.at(reduction.get()).type;
      int64_t bytes = size_of(type.dtype) * type.lanes;
      parked.push_back({writer_.slot(bytes * std::ssize(points)), type, bytes});
      for (int64_t i = 0; i < std::ssize(points); ++i) {
        writer_.store(points[i].known.at(reduction.get()),
                      frame_.address(parked.back().slot, i * bytes));
      }
    }
    // A row's vectors go through the epilogue as one, so that their chains of waits overlap.
    Columns joined = columns;
    if (width == columns.vectors && width > 1 && columns.lanes.count > 1 && is_contiguous(points))
      joined = {columns.first, 1, evaluator_.make_lanes(width * columns.lanes.count)};
    const Index real = rows.are_real ? rows.count : min(rows_.count - rows.first, rows.count);
    frame_.loop(real, rows.count, [&](const Index& r) {
      std::vector<Point> row = points_of(rows.first + r, joined);
      for (size_t k = 0; k < parked.size(); ++k) {
        Type type{parked[k].type.dtype,
                  parked[k].type.lanes * joined.lanes.count / columns.lanes.count};
        for (int64_t i = 0; i < std::ssize(row); ++i) {
          Register address = frame_.address(parked[k].slot, (r * width + i) * parked[k].bytes);
          row[i].known[reductions_[k].get()] = writer_.load(type, address);
        }
      }
      finish(row);
    });
  }

  /// Whether each access of the epilogue is to one element, or to consecutive ones, along a row.
  bool is_contiguous(const std::vector<Point>& points) {
    bool is_plain = true;
    visit(piece_.body, [&](const Scalar& node) {
      is_plain = is_plain && node->op != ScalarOp::Guard && node->op != ScalarOp::Lookup;
    });
    auto advances = [&](const std::function<Index(const Point&)>& bytes_at, DType dtype) {
      Index step = bytes_at(points[1]) - bytes_at(points[0]);
      return step == 0 || step == size_of(dtype) * points[0].lanes.count;
    };
    return is_plain &&
           advances([&](const Point& point) { return point.resolve(written_.bytes); },
                    piece_.body.dtype()) &&
           std::ranges::all_of(epilogue_loads_, [&](const Scalar& load) {
             return advances(
                 [&](const Point& point) { return evaluator_.location(load, point).bytes; },
                 load.dtype());
           });
  }

  Location written_at(const Point& point) const {
    return {point.resolve(written_.bytes), point.resolve(written_.position)};
  }

  void finish(std::vector<Point>& points) {
    for (Point& point : points) store(point, 0);
  }

  void store(Point& point, size_t lookups_done) {
    if (lookups_done < piece_.lookups.size()) {
      const LookupAxis& next = piece_.lookups[lookups_done];
      Register position = writer_.convert(DType::I64, evaluator_.evaluate(next.position, point));
      evaluator_.look_up(next.axis, position, point,
                         [&](Point& found) { store(found, lookups_done + 1); });
      return;
    }
    Register value = evaluator_.evaluate(piece_.body, point);
    write(frame_, destination_, written_at(point), point.lanes, value);
  }

  TaskScope& scope_;
  Frame& frame_;
  Writer& writer_;
  const Piece& piece_;
  Source source_;  ///< Of the destination.
  const std::vector<Span>& spans_;
  const tile::LoopNest& nest_;
  const Buffer& destination_;
  Location written_;
  Evaluator evaluator_;
  Group rows_;
  Group columns_;
  Indices values_;                  ///< Of the outer loops' axes.
  std::vector<Scalar> reductions_;  ///< Those that can be computed for a whole register tile.
  std::vector<Scalar> epilogue_loads_;
  std::vector<WindowPrefetcher> prefetchers_;
};

}  // namespace

void lower_nest(TaskScope& scope, const tile::Assignment& assignment) {
  std::vector<Span> spans;
  for (size_t d = 0; d < assignment.box.size(); ++d) {
    auto [first, count] = assignment.points_along(d);
    if (provably_at_most(count, 0)) return;
    spans.push_back({first, count, assignment.box[d].extent});
  }
  scope.written = assignment.destination;
  for (auto& [source, buffer] : scope.buffers) {
    buffer.is_streamed = source.kind == Source::Kind::Operand &&
                         std::ranges::count(assignment.nest->streamed, source.number) > 0;
  }
  NestWriter(scope, assignment.piece, assignment.destination, spans, *assignment.nest)
      .write_loops();
}

Register holds_everywhere(TaskScope& scope, const tile::Assignment& test, int64_t lanes) {
  Writer& w = scope.frame.writer();
  const tile::LoopNest plain;
  Evaluator evaluator(scope, plain, test.piece.body);
  const Register failed = w.variable(w.integer(0));
  auto has_failed = [&] { return less(w.integer(0), w.load(kInteger, failed)); };
  auto until_failure = [&](const Index& count, const Index& most, const auto& body) {
    scope.frame.loop(count, most, [&](const Index& i) {
      w.branch(has_failed(), [&] { w.effect(Op::Break, kInteger, {}); });
      body(i);
    });
  };
  Indices values(test.box.size());
  auto try_points = [&](const Index& first, int64_t count) {
    const Lanes real = evaluator.make_lanes(count);
    values.back() = first + real.lane;
    Point point{test.piece.axes, values, real};
    Register fails = ~evaluator.evaluate(test.piece.body, point);
    w.branch(fails.is_vector() ? w.pure(Op::Any, {DType::Bool}, {fails}) : fails,
             [&] { w.store(w.integer(1), failed); });
  };
  const std::function<void(size_t)> sweep = [&](size_t d) {
    const Index first = test.points_along(d).origin;
    const Index count = max(test.points_along(d).extent, 0);
    if (d + 1 < values.size()) {
      return until_failure(count, test.box[d].extent, [&](const Index& i) {
        values[d] = first + i;
        sweep(d + 1);
      });
    }
    const Index whole = floor_div(count, lanes);
    until_failure(whole, floor_div(test.box[d].extent, lanes),
                  [&](const Index& i) { try_points(first + i * lanes, lanes); });
    until_failure(mod(count, lanes), lanes,
                  [&](const Index& i) { try_points(first + whole * lanes + i, 1); });
  };
  scope.written = Source::result();
  sweep(0);
  w.forget_loads();
  return ~has_failed();
}

}  // namespace insitu::loops
