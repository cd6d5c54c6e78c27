#pragma once

#include "graph/views.h"

namespace fuselage {

// A window that slides over the spatial axes of an [N, C, ...] tensor.
struct Window {
  Shape input;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
  Shape output;

  struct Tap {
    Index coords;
    Expr inside;
  };
  // Where tap `offset` of the window at `position` falls in the input.
  Tap tap(const Index& position, const Index& offset) const {
    Tap result{{}, true};
    for (size_t axis = 0; axis < input.size(); ++axis) {
      result.coords.push_back(position[axis] * strides[axis] + offset[axis] * dilations[axis] -
                              pads_before[axis]);
      result.inside = result.inside & in_range(result.coords.back(), input[axis]);
    }
    return result;
  }
};

}  // namespace fuselage
