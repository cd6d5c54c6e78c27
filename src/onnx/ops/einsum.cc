// Einsum, as a chain of batched matrix products.
#include <algorithm>
#include <cctype>

#include "onnx/lowering.h"
#include "primitives/product.h"
#include "primitives/reduce.h"

namespace fuselage::onnx {
namespace {

// A label is a letter, or for an axis under the ellipsis its negative position from the last.
using Labels = std::vector<int>;
using Place = std::map<int, Expr>;

struct Term {
  Value value;
  Labels labels;

  Expr at(const Place& place) const {
    Index coords;
    for (const int label : labels) coords.push_back(place.at(label));
    return value.broadcast_at(coords);
  }
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

// Each label that `keep` accepts, once.
Labels filter(const Labels& labels, const std::function<bool(int)>& keep) {
  Labels kept;
  for (const int label : labels) {
    if (keep(label) && !has(kept, label)) kept.push_back(label);
  }
  return kept;
}

Place place_of(const Labels& labels, const Index& coords) {
  Place place;
  for (size_t i = 0; i < labels.size(); ++i) place[labels[i]] = coords[i];
  return place;
}

Labels parse_term(std::string_view text, int ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = text.find("...");
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == ellipsis) {
      for (int back = ellipsis_rank; back > 0; --back) labels.push_back(-back);
      at += 2;
      continue;
    }
    require(std::isalpha(static_cast<unsigned char>(text[at])) != 0,
            "the equation has a misplaced \"{}\"", text[at]);
    labels.push_back(text[at]);
  }
  return labels;
}

class Einsum {
 public:
  explicit Einsum(const Lowering& c) : graph_(c.graph), dtype_(c.output_type()) {
    std::string equation = c.node.text("equation");
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    const std::string left = equation.substr(0, arrow) + ",";
    require(std::ranges::count(left, ',') == std::ssize(c.inputs),
            "the equation does not have {} operands", c.inputs.size());
    for (size_t start = 0; start < left.size(); start = left.find(',', start) + 1)
      add_term(left.substr(start, left.find(',', start) - start), c.input(terms_.size()));

    if (arrow != std::string::npos) {
      output_ = parse_term(equation.substr(arrow + 2),
                           sizes_.empty() ? 0 : std::max(-sizes_.begin()->first, 0));
      require(output_ == filter(output_, [&](int label) { return sizes_.contains(label); }),
              "the output repeats a label, or has one that no input has");
      return;
    }
    const Labels all = labels_from(0);
    for (const auto& [label, size] : sizes_) {
      if (label < 0 || std::ranges::count(all, label) == 1) output_.push_back(label);
    }
  }

  Value lower() const {
    Term result = sum_out(terms_[0], labels_from(1));
    for (size_t next = 1; next < terms_.size(); ++next) {
      const Labels needed = labels_from(next + 1);
      result = contract(result, sum_out(terms_[next], join(needed, result.labels)), needed);
    }
    return graph_.map(dtype_, shape_of(output_),
                      [&](const Index& i) { return result.at(place_of(output_, i)); });
  }

 private:
  void add_term(const std::string& text, Value x) {
    const Labels labels = parse_term(text, x.rank() + 3 - static_cast<int>(text.size()));
    require(labels.size() == x.rank(), "\"{}\" does not fit shape {}", text, text_of(x.shape()));
    for (int axis = 0; axis < x.rank(); ++axis) {
      Dim& size = sizes_.try_emplace(labels[axis], 1).first->second;
      size = broadcast_shapes({size}, {x.dim(axis)})[0];
    }
    terms_.push_back({x, labels});
  }

  // Those of the output, and of the terms from `first` on.
  Labels labels_from(size_t first) const {
    Labels labels = output_;
    for (size_t i = first; i < terms_.size(); ++i) labels = join(labels, terms_[i].labels);
    return labels;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  Term sum_out(const Term& term, const Labels& needed) const {
    const Labels kept = filter(term.labels, [&](int label) { return has(needed, label); });
    const Labels summed = filter(term.labels, [&](int label) { return !has(needed, label); });
    if (summed.empty()) return term;
    return {reduce(graph_, Reducer::Sum, is_float(dtype_) ? DType::F32 : dtype_, shape_of(kept),
                   shape_of(summed),
                   [&](const Index& i, const Index& r) {
                     return term.at(place_of(join(kept, summed), join(i, r)));
                   }),
            kept};
  }

  Term contract(const Term& a, const Term& b, const Labels& needed) const {
    const Labels batch =
        filter(a.labels, [&](int l) { return has(b.labels, l) && has(needed, l); });
    const Labels depth = filter(a.labels, [&](int l) { return !has(needed, l); });
    const Labels rows = filter(a.labels, [&](int l) { return !has(b.labels, l); });
    const Labels columns = filter(b.labels, [&](int l) { return !has(a.labels, l); });
    const auto matrix = [&](const Term& term, const Labels& down, const Labels& across) {
      return [&](const Expr& g, const Expr& row, const Expr& column) {
        return term.at(
            place_of(join(join(batch, down), across),
                     join(join(unflatten(g, shape_of(batch)), unflatten(row, shape_of(down))),
                          unflatten(column, shape_of(across)))));
      };
    };
    const auto size = [&](const Labels& labels) { return product(shape_of(labels)); };
    const Value result =
        multiply(graph_, dtype_, {size(batch), size(rows), size(columns), size(depth)},
                 matrix(a, rows, depth), matrix(b, depth, columns));
    const Labels labels = join(join(batch, rows), columns);
    return {reshape(result, shape_of(labels)), labels};
  }

  Graph& graph_;
  DType dtype_;
  std::vector<Term> terms_;
  std::map<int, Dim> sizes_;
  Labels output_;
};

}  // namespace

void add_einsum(OperatorTable& t) {
  t.add_value("Einsum", [](Lowering& c) { return Einsum(c).lower(); })
      .opsets(1, 28)
      .ports(kAnyNumber)
      .reads("equation=*");
}

}  // namespace fuselage::onnx
