//! WGSL cannot name an element of a matrix. So `kernels/fragments.wgsl` has functions that stand
//! for that, which are known by their types and get their bodies here. The orders are NVIDIA's.

use super::code::{Code, Id, Instruction};
use spirv::{Capability, CooperativeMatrixUse, Op};
use std::collections::{HashMap, HashSet};

/// A thread's eight elements are numbered row by row, or column by column in a right operand.
const ROWS: [[u32; 4]; 2] = [[0, 1, 2, 3], [4, 5, 6, 7]];
const BFLOAT16: u32 = 0;

fn position_of(code: &Code, op: Op, id: Id) -> Option<usize> {
    (code.instructions.iter()).position(|each| each.op == op && each.operands[0] == id)
}

/// The operands of the instruction of kind `op` that declares the type `id`.
fn declaration(code: &Code, op: Op, id: Id) -> Option<Vec<u32>> {
    position_of(code, op, id).map(|at| code.instructions[at].operands.clone())
}

fn pair_type(code: &mut Code, element: Id) -> Option<Id> {
    if let Some(pair) = code.all(Op::TypeVector).find(|v| v[1..] == [element, 2]) {
        return Some(pair[0]);
    }
    let (after, id) = (position_of(code, Op::TypeFloat, element)?, code.new_id());
    let pair = Instruction::new(Op::TypeVector, &[id, element, 2]);
    code.instructions.insert(after + 1, pair);
    Some(id)
}

/// WGSL has no bfloat16 either. Operands of f32, which no unit takes, stand for it.
fn use_bfloat16(code: &mut Code) -> Option<()> {
    let single = code.all(Op::TypeFloat).find(|f| f[1] == 32).map(|f| f[0]);
    let sums = Some(CooperativeMatrixUse::MatrixAccumulatorKHR as u32);
    let operands: Vec<Id> = (code.all(Op::TypeCooperativeMatrixKHR))
        .filter(|matrix| Some(matrix[1]) == single && code.value_of(matrix[5]) != sums)
        .map(|matrix| matrix[0])
        .collect();
    if operands.is_empty() {
        return Some(());
    }
    let (after, brain) = (position_of(code, Op::TypeFloat, single?)?, code.new_id());
    let declared = Instruction::new(Op::TypeFloat, &[brain, 16, BFLOAT16]);
    code.instructions.insert(after + 1, declared);
    for matrix in code.all_mut(Op::TypeCooperativeMatrixKHR) {
        if operands.contains(&matrix[0]) {
            matrix[1] = brain;
        }
    }
    let name: Vec<u32> = (b"SPV_KHR_bfloat16\0\0\0\0".as_chunks().0.iter())
        .map(|&bytes| u32::from_le_bytes(bytes))
        .collect();
    let at = code.all(Op::Capability).count();
    let preamble = [
        Instruction::new(Op::Capability, &[Capability::BFloat16TypeKHR as u32]),
        Instruction::new(
            Op::Capability,
            &[Capability::BFloat16CooperativeMatrixKHR as u32],
        ),
        Instruction::new(Op::Extension, &name),
    ];
    code.instructions.splice(at..at, preamble);
    Some(())
}

/// A matrix that is loaded from a whole variable is meant to come from the place read before it.
fn redirect_loads(code: &mut Code) {
    let variables: HashSet<Id> = code.all(Op::Variable).map(|each| each[1]).collect();
    let mut kept: Vec<Instruction> = Vec::new();
    for mut each in std::mem::take(&mut code.instructions) {
        if each.op == Op::CooperativeMatrixLoadKHR && variables.contains(&each.operands[2]) {
            if let Some(at) = kept.iter().rposition(|read| read.op == Op::Load) {
                each.operands[2] = kept.remove(at).operands[2];
            }
        }
        kept.push(each);
    }
    code.instructions = kept;
}

struct Body<'a> {
    code: &'a mut Code,
    instructions: Vec<Instruction>,
}

impl Body<'_> {
    fn emit(&mut self, op: Op, ty: Id, operands: &[u32]) -> Id {
        let id = self.code.new_id();
        (self.instructions).push(Instruction::new(op, &[&[ty, id], operands].concat()));
        id
    }

    fn operand_from_words(&mut self, matrix: &[u32], words: Id) -> Option<Id> {
        let (pair, unsigned) = (pair_type(self.code, matrix[1])?, self.code.unsigned_type());
        let mut result = self.emit(Op::Undef, matrix[0], &[]);
        // A left operand's words come in the order of the unit's registers, which spares moves.
        let left = self.code.value_of(matrix[5]) == Some(CooperativeMatrixUse::MatrixAKHR as u32);
        for (at, source) in (0..).zip(if left { [0, 2, 1, 3] } else { [0, 1, 2, 3] }) {
            let word = self.emit(Op::CompositeExtract, unsigned, &[words, source]);
            let both = self.emit(Op::Bitcast, pair, &[word]);
            for side in 0..2 {
                let element = self.emit(Op::CompositeExtract, matrix[1], &[both, side]);
                let insertion = [element, result, 2 * at + side];
                result = self.emit(Op::CompositeInsert, matrix[0], &insertion);
            }
        }
        Some(result)
    }

    fn sum_from_rows(&mut self, matrix: &[u32], rows: Id) -> Id {
        let mut result = self.emit(Op::Undef, matrix[0], &[]);
        for (row, elements) in (0..).zip(ROWS) {
            for (column, at) in (0..).zip(elements) {
                let element = self.emit(Op::CompositeExtract, matrix[1], &[rows, row, column]);
                result = self.emit(Op::CompositeInsert, matrix[0], &[element, result, at]);
            }
        }
        result
    }

    fn rows_from_sum(&mut self, rows: &[u32], float: Id, sum: Id) -> Id {
        let vectors = ROWS.map(|elements| {
            let row = elements.map(|at| self.emit(Op::CompositeExtract, float, &[sum, at]));
            self.emit(Op::CompositeConstruct, rows[1], &row)
        });
        self.emit(Op::CompositeConstruct, rows[0], &vectors)
    }
}

/// Nothing for a function from `given` to `returned` that stands for nothing.
fn body_for(code: &mut Code, returned: Id, given: Id, argument: Id) -> Option<Vec<Instruction>> {
    let matrix = |id| declaration(code, Op::TypeCooperativeMatrixKHR, id);
    let rows = |id| declaration(code, Op::TypeMatrix, id);
    let from_words = declaration(code, Op::TypeVector, given).is_some();
    let kinds = (matrix(returned), rows(given), rows(returned), matrix(given));
    let label = Instruction::new(Op::Label, &[code.new_id()]);
    let mut body = Body {
        code,
        instructions: vec![label],
    };
    let result = match kinds {
        (Some(matrix), ..) if from_words => body.operand_from_words(&matrix, argument)?,
        (Some(matrix), Some(_), ..) => body.sum_from_rows(&matrix, argument),
        (_, _, Some(rows), Some(matrix)) => body.rows_from_sum(&rows, matrix[1], argument),
        _ => return None,
    };
    (body.instructions).push(Instruction::new(Op::ReturnValue, &[result]));
    Some(body.instructions)
}

pub fn open(code: &mut Code) -> Option<()> {
    if !code.needs(Capability::CooperativeMatrixKHR) {
        return Some(());
    }
    use_bfloat16(code)?;
    redirect_loads(code);
    let with_one_parameter = [Op::Function, Op::FunctionParameter, Op::Label];
    let functions: Vec<_> = (code.instructions.windows(3))
        .filter(|head| head.iter().map(|each| each.op).eq(with_one_parameter))
        .map(|head| {
            let parameter = &head[1].operands;
            (head[0].operands[0], parameter[0], parameter[1])
        })
        .collect();
    let mut bodies: HashMap<Id, _> = (functions.into_iter())
        .filter_map(|(returned, given, id)| Some((id, body_for(code, returned, given, id)?)))
        .collect();
    let mut replaced = false;
    for each in std::mem::take(&mut code.instructions) {
        replaced &= each.op != Op::FunctionEnd;
        if replaced {
            continue;
        }
        let body = (each.op == Op::FunctionParameter).then(|| bodies.remove(&each.operands[1]));
        code.instructions.push(each);
        if let Some(body) = body.flatten() {
            code.instructions.extend(body);
            replaced = true;
        }
    }
    Some(())
}
