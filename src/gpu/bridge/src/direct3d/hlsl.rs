//! WGSL to HLSL, for the root signature that wgpu makes of a pipeline's layout.

use naga::back::{hlsl, pipeline_constants::process_overrides};
use naga::{front::wgsl, valid, ResourceBinding, ShaderStage::Compute};
use std::error::Error;

/// naga gives this a bare 0 for the sum, on which DXC crashes.
const PREAMBLE: &str = "#define dot4add_i8packed(a, b, sum) dot4add_i8packed(a, b, int(sum))\n";

pub struct Shader<'a> {
    pub wgsl: &'a str,
    pub accesses: &'a [u8], // per binding: read, write, uniform
    pub has_immediates: bool,
    pub checked: bool,
}

pub struct Translation {
    pub text: String,
    pub workgroup_size: [u32; 3],
}

/// wgpu does not publish this numbering; `tools/dev.py test-platforms` fails if it changes.
fn assign_registers(shader: &Shader, options: &mut hlsl::Options) {
    let [read, write, mut uniform] = [hlsl::BindTarget::default(); 3];
    if shader.has_immediates {
        options.immediates_target = Some(uniform);
        (uniform.space, uniform.register) = (1, 1);
    }
    let mut next = [read, write, uniform];
    for (binding, &access) in (0..).zip(shader.accesses) {
        let target = &mut next[usize::from(access)];
        (options.binding_map).insert(ResourceBinding { group: 0, binding }, *target);
        target.register += 1;
    }
    options.special_constants_binding = Some(next[2]);
}

pub fn translate(shader: &Shader, model: hlsl::ShaderModel) -> Result<Translation, Box<dyn Error>> {
    let module = wgsl::parse_str(shader.wgsl).map_err(|e| e.emit_to_string(shader.wgsl))?;
    let info = valid::Validator::new(
        valid::ValidationFlags::all(),
        hlsl::supported_capabilities(),
    )
    .validate(&module)
    .map_err(|e| e.emit_to_string(shader.wgsl))?;
    // This also drops what the entry point does not use.
    let (module, info) =
        process_overrides(&module, &info, Some((Compute, "main")), &Default::default())?;

    let mut options = hlsl::Options {
        shader_model: model,
        fake_missing_bindings: false,
        zero_initialize_workgroup_memory: false,
        restrict_indexing: shader.checked,
        force_loop_bounding: false,
        ..Default::default()
    };
    assign_registers(shader, &mut options);
    let mut text = String::from(PREAMBLE);
    let written =
        hlsl::Writer::new(&mut text, &options, &Default::default()).write(&module, &info, None)?;
    for name in written.entry_point_names {
        name?;
    }
    Ok(Translation {
        text,
        workgroup_size: module.entry_points[0].workgroup_size,
    })
}
