// A Windows program that compiles HLSL as the bridge does. It includes no header, so the host's own
// GCC and linker can build it. Each line of its input names a file and a profile. It answers with
// DXC's messages, if any, and then a line that says "compiled" or "failed".
typedef unsigned short Wide;
typedef unsigned long long Size;

// A COM object starts with its table of methods.
#define CALL(Result, object, slot, ...) \
  ((Result (*)())(*(void***)(object))[slot])(object, ##__VA_ARGS__)
enum { kRelease = 2, kCompile = 3, kGetStatus = 3, kGetErrors = 5, kGetBytes = 3, kGetSize = 4 };

typedef struct {
  unsigned first;
  unsigned short second, third;
  unsigned char rest[8];
} Guid;
static const Guid kCompilerClass = {0x73e22d93, 0xe6ce, 0x47f3, "\xb5\xbf\xf0\x66\x4f\x39\xc1\xb0"};
static const Guid kCompiler3 = {0x228b4687, 0x5a6a, 0x4730, "\x90\x0c\x97\x02\xb2\x20\x3f\x54"};
static const Guid kResult = {0x58346cda, 0xdde7, 0x4497, "\x94\x61\x6f\x87\xaf\x5e\x06\x59"};

int DxcCreateInstance(const Guid* kind, const Guid* face, void** out);
void* SetUnhandledExceptionFilter(int (*filter)(void*));
int scanf(const char* format, ...);
int printf(const char* format, ...);
void* fopen(const char* path, const char* mode);
Size fread(void* bytes, Size size, Size count, void* file);
int fclose(void* file);
int fflush(void* file);
void exit(int code);

static int crashed(void* exception) {
  (void)exception;
  printf("DXC crashed\n");
  exit(1);
  return 0;
}

static int compile(void* compiler, const char* path, const Wide* profile) {
  enum { kUtf8 = 65001 };
  static char text[1 << 24];
  void* file = fopen(path, "rb");
  if (!file) return 0;
  const struct {
    const char* text;
    Size size;
    unsigned encoding;
  } source = {text, fread(text, 1, sizeof text, file), kUtf8};
  fclose(file);
  const Wide* options[] = {u"-T",
                           profile,
                           u"-HV",
                           u"2018",
                           u"-select-validator",
                           u"internal",
                           u"-no-warnings",
                           u"-Ges",
                           u"-enable-16bit-types"};
  const unsigned count = sizeof options / sizeof *options;
  void *result = 0, *errors = 0;
  int status = CALL(int, compiler, kCompile, &source, options, count, (void*)0, &kResult, &result);
  if (status < 0) return 0;
  CALL(int, result, kGetStatus, &status);
  CALL(int, result, kGetErrors, &errors);
  const int length = errors ? (int)CALL(Size, errors, kGetSize) : 0;
  if (length > 1) printf("%.*s\n", length, CALL(char*, errors, kGetBytes));
  CALL(unsigned, result, kRelease);
  return status >= 0;
}

void start(void) {
  static char path[256];
  static Wide profile[16];
  void* compiler = 0;
  SetUnhandledExceptionFilter(crashed);
  if (DxcCreateInstance(&kCompilerClass, &kCompiler3, &compiler) < 0) exit(1);
  while (scanf("%255s %15ls", path, profile) == 2) {
    printf(compile(compiler, path, profile) ? "compiled\n" : "failed\n");
    fflush(0);
  }
  exit(0);
}
