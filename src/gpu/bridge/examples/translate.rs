//! `translate LANGUAGE FILE...` writes what wgpu and the bridge would make of each WGSL file beside
//! it, or else the error, as FILE.LANGUAGE or FILE.error. It serves tools/shader_check.

#[path = "../src/direct3d/hlsl.rs"]
#[allow(dead_code)]
mod hlsl;
#[path = "../src/patch/mod.rs"]
#[allow(dead_code)]
mod patch;

use naga::back::{hlsl::ShaderModel, msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::Module;
use std::error::Error;

type Outcome<T> = Result<T, Box<dyn Error>>;

const INTELS_TILE: patch::Shape = patch::Shape {
    rows: 8,
    columns: 16,
    depth: 16,
};

fn parse(wgsl: &str, capabilities: Capabilities) -> Outcome<(Module, ModuleInfo)> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|e| e.emit_to_string(wgsl))?;
    let info = Validator::new(ValidationFlags::all(), capabilities)
        .validate(&module)
        .map_err(|e| e.emit_to_string(wgsl))?;
    Ok((module, info))
}

fn to_hlsl(wgsl: &str, model: ShaderModel) -> Outcome<Vec<u8>> {
    // Generated shaders declare their bindings in order, one to a line.
    let kinds = ["<storage, read>", "<storage, read_write>", "<uniform>"];
    let access = |line: &str| kinds.iter().position(|kind| line.contains(kind));
    let accesses: Vec<_> = wgsl.lines().filter_map(access).map(|at| at as u8).collect();
    let shader = hlsl::Shader {
        wgsl,
        accesses: &accesses,
        has_immediates: wgsl.contains("<immediate>"),
        checked: false,
    };
    Ok(hlsl::translate(&shader, model)?.text.into())
}

fn to_msl(wgsl: &str) -> Outcome<Vec<u8>> {
    let (module, info) = parse(wgsl, msl::supported_capabilities())?;
    let options = msl::Options {
        lang_version: (3, 0),
        zero_initialize_workgroup_memory: false,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let (text, _) = msl::write_string(&module, &info, &options, &Default::default())?;
    Ok(text.into())
}

fn to_spirv(wgsl: &str, tile: Option<patch::Shape>) -> Outcome<Vec<u8>> {
    let (module, info) = parse(wgsl, Capabilities::all())?;
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..Default::default()
    };
    let words = spv::write_vec(&module, &info, &options, None)?;
    let wishes = patch::Wishes { rolled: true, tile };
    let words = patch::patch(&words, wishes)
        .ok_or("its SPIR-V cannot be patched")?
        .words;
    Ok(words.iter().flat_map(|word| word.to_le_bytes()).collect())
}

fn translate(language: &str, wgsl: &str) -> Outcome<Vec<u8>> {
    match language {
        "cs_6_2" => to_hlsl(wgsl, ShaderModel::V6_2),
        "cs_6_8" => to_hlsl(wgsl, ShaderModel::V6_8),
        "metal" => to_msl(wgsl),
        "spv" => to_spirv(wgsl, None),
        "split.spv" => to_spirv(wgsl, Some(INTELS_TILE)),
        _ => Err(format!("{language} is not a known language").into()),
    }
}

fn main() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let language = arguments.next().ok_or("name a language and files")?;
    for path in arguments {
        match translate(&language, &std::fs::read_to_string(&path)?) {
            Ok(bytes) => std::fs::write(format!("{path}.{language}"), bytes)?,
            Err(error) => std::fs::write(format!("{path}.error"), error.to_string())?,
        }
    }
    Ok(())
}
