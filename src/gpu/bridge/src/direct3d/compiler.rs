//! Microsoft's two HLSL compilers: DXC from beside this library, and the system's FXC.

use crate::failure::{Failure, Status};
use naga::back::hlsl::ShaderModel;
use std::ffi::{c_void, OsString};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::OnceLock;
use windows::core::{s, w, Interface, GUID, HRESULT, HSTRING, PCSTR, PCWSTR};
use windows::Win32::Foundation::HMODULE;
use windows::Win32::Graphics::Direct3D::{Dxc, ID3DBlob};
use windows::Win32::System::LibraryLoader as loader;

type Symbol = unsafe extern "system" fn() -> isize;
type CreateInstance = unsafe extern "system" fn(&GUID, &GUID, *mut c_void) -> HRESULT;
type D3DCompile = unsafe extern "system" fn(
    source: *const u8,
    size: usize,
    name: *const c_void,
    defines: *const c_void,
    includer: *const c_void,
    entry_point: PCSTR,
    profile: PCSTR,
    flags: u32,
    effect_flags: u32,
    code: &mut Option<ID3DBlob>,
    messages: &mut Option<ID3DBlob>,
) -> HRESULT;

/// Libraries are never unloaded, so a symbol stays valid.
fn load(library: &Path, name: PCSTR) -> Option<Symbol> {
    let folders = loader::LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    unsafe {
        let module = loader::LoadLibraryExW(&HSTRING::from(library), None, folders).ok()?;
        loader::GetProcAddress(module, name)
    }
}

fn own_path() -> Option<PathBuf> {
    const LONGEST_PATH: usize = 32768;
    let flags = loader::GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS
        | loader::GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let (mut module, mut name) = (HMODULE::default(), vec![0; LONGEST_PATH]);
    let length = unsafe {
        loader::GetModuleHandleExW(flags, PCWSTR(own_path as *const u16), &mut module).ok()?;
        loader::GetModuleFileNameW(Some(module), &mut name)
    };
    Some(OsString::from_wide(&name[..length as usize]).into())
}

unsafe fn bytes_at(start: *const c_void, size: usize) -> Vec<u8> {
    crate::array(start.cast(), size).to_vec()
}

fn refusal(compiler: &str, status: HRESULT, messages: &[u8]) -> Failure {
    let messages = String::from_utf8_lossy(messages);
    let messages = messages.trim_end_matches('\0').trim();
    let text = format!("{compiler} failed with {status}: {messages}");
    Failure(Status::Failed, text)
}

pub struct DxcLibrary {
    pub path: PathBuf,
    pub version: (u32, u32),
    build: u32,
    create: CreateInstance,
}

impl DxcLibrary {
    /// Only the copy beside this library: one on PATH may be of any age.
    pub fn shipped() -> Option<&'static Self> {
        static SHIPPED: OnceLock<Option<DxcLibrary>> = OnceLock::new();
        let open = || unsafe { Self::open(own_path()?.with_file_name("dxcompiler.dll")) };
        SHIPPED.get_or_init(open).as_ref()
    }

    /// Nothing if it is missing, damaged, or too old to sign its output without dxil.dll.
    unsafe fn open(path: PathBuf) -> Option<Self> {
        const OLDEST: ((u32, u32), u32) = ((1, 8), 4789); // release 1.8.2502
        let create = load(&path, s!("DxcCreateInstance"))?;
        let mut library = DxcLibrary {
            path,
            version: (0, 0),
            build: 0,
            create: std::mem::transmute::<Symbol, CreateInstance>(create),
        };
        let about: Dxc::IDxcVersionInfo2 = library.instance().ok()?.cast().ok()?;
        let (major, minor) = &mut library.version;
        about.GetVersion(major, minor).ok()?;
        // The commit's name is a few bytes, once in a process, so it is not freed.
        let mut commit = std::ptr::null_mut();
        about.GetCommitInfo(&mut library.build, &mut commit).ok()?;
        ((library.version, library.build) >= OLDEST).then_some(library)
    }

    /// One for each compilation, as an instance serves one thread at a time.
    unsafe fn instance(&self) -> windows::core::Result<Dxc::IDxcCompiler3> {
        let mut made: Option<Dxc::IDxcCompiler3> = None;
        let place = std::ptr::from_mut(&mut made).cast();
        (self.create)(&Dxc::CLSID_DxcCompiler, &Dxc::IDxcCompiler3::IID, place).ok()?;
        made.ok_or_else(windows::core::Error::empty)
    }

    unsafe fn compile(&self, hlsl: &str, model: ShaderModel) -> Result<Vec<u8>, Failure> {
        let profile = HSTRING::from(format!("-Tcs_{}", model.to_str()));
        let mut arguments = vec![PCWSTR(profile.as_ptr()), w!("-HV"), w!("2018")];
        arguments.extend([w!("-Ges"), w!("-no-warnings")]);
        // Otherwise it takes any dxil.dll on PATH, and an older one refuses the result.
        arguments.extend([w!("-select-validator"), w!("internal")]);
        arguments.extend((model >= ShaderModel::V6_2).then_some(w!("-enable-16bit-types")));
        let source = Dxc::DxcBuffer {
            Ptr: hlsl.as_ptr().cast(),
            Size: hlsl.len(),
            Encoding: Dxc::DXC_CP_UTF8.0,
        };
        let result: Dxc::IDxcResult = self.instance()?.Compile(&source, Some(&arguments), None)?;
        let bytes = |blob: &Dxc::IDxcBlob| bytes_at(blob.GetBufferPointer(), blob.GetBufferSize());
        match result.GetStatus()? {
            status if status.is_ok() => Ok(bytes(&result.GetResult()?)),
            status => Err(refusal("DXC", status, &bytes(&*result.GetErrorBuffer()?))),
        }
    }
}

unsafe fn compile_with_fxc(hlsl: &str) -> Result<Vec<u8>, Failure> {
    const STRICT: u32 = 0x800;
    let missing = || Failure(Status::Failed, "d3dcompiler_47.dll is missing".into());
    let compile = load(Path::new("d3dcompiler_47.dll"), s!("D3DCompile")).ok_or_else(missing)?;
    let (mut code, mut messages) = (None, None);
    let status = std::mem::transmute::<Symbol, D3DCompile>(compile)(
        hlsl.as_ptr(),
        hlsl.len(),
        null(),
        null(),
        null(),
        s!("main"),
        s!("cs_5_1"),
        STRICT,
        0,
        &mut code,
        &mut messages,
    );
    let bytes = |blob: ID3DBlob| bytes_at(blob.GetBufferPointer(), blob.GetBufferSize());
    (code.filter(|_| status.is_ok()).map(bytes))
        .ok_or_else(|| refusal("FXC", status, &messages.map(bytes).unwrap_or_default()))
}

#[derive(Clone, Copy)]
pub enum Compiler {
    Dxc(&'static DxcLibrary, ShaderModel),
    Fxc,
}

impl Compiler {
    pub fn model(self) -> ShaderModel {
        match self {
            Compiler::Dxc(_, model) => model,
            Compiler::Fxc => ShaderModel::V5_1,
        }
    }

    pub fn name(self) -> String {
        match self {
            Compiler::Dxc(dxc, _) => {
                format!("dxc {}.{}.{}", dxc.version.0, dxc.version.1, dxc.build)
            }
            Compiler::Fxc => "fxc".into(),
        }
    }

    pub fn compile(self, hlsl: &str) -> Result<Vec<u8>, Failure> {
        // Both recurse deeply, and a Windows thread has 1 MiB of stack unless it asks for more.
        let roomy = std::thread::Builder::new().stack_size(32 << 20);
        let work = move || match self {
            Compiler::Dxc(library, model) => unsafe { library.compile(hlsl, model) },
            Compiler::Fxc => unsafe { compile_with_fxc(hlsl) },
        };
        std::thread::scope(|scope| {
            let outcome = roomy.spawn_scoped(scope, work)?.join();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
