#include "base/stay_loaded.h"

#ifdef _WIN32
#include <windows.h>
#endif

namespace fuselage {

void stay_loaded() {
#ifdef _WIN32
  static const wchar_t kInside = 0;
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     &kInside, &module);
#endif
}

}  // namespace fuselage
