//! WGSL has only square matrices. For matrix units of another shape, each matrix of 16 by 16
//! becomes a grid of their tiles, and each operation on it one for each tile.

use super::code::{Code, Id, Instruction};
use spirv::{CooperativeMatrixLayout, CooperativeMatrixUse, Op};
use std::collections::HashMap;

/// The product of `rows` x `depth` with `depth` x `columns`.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
}

impl Shape {
    /// The edge of the matrices that are split.
    pub const EDGE: u32 = 16;
}

#[derive(Clone, Copy)]
struct Tile {
    rows: u32,
    columns: u32,
}

impl Tile {
    /// Where each tile of a matrix starts, row by row.
    fn corners(self) -> impl Iterator<Item = (u32, u32)> {
        let starts = |step: u32| (0..Shape::EDGE).step_by(step as usize);
        starts(self.rows).flat_map(move |row| starts(self.columns).map(move |column| (row, column)))
    }
}

struct Splitter<'a> {
    code: &'a mut Code, // only its declarations are current
    shape: Shape,
    tiles: HashMap<Id, Tile>, // for matrices, their variables, and the types of both
    parts: HashMap<Id, Vec<Id>>, // for matrices and their variables
    lanes: HashMap<Id, u32>,  // for vector types, and pointers to them
    chains: HashMap<Id, Vec<u32>>,
    output: Vec<Instruction>,
}

impl Splitter<'_> {
    fn emit(&mut self, op: Op, ty: Id, operands: &[u32]) -> Id {
        let id = self.code.new_id();
        (self.output).push(Instruction::new(op, &[&[ty, id], operands].concat()));
        id
    }

    fn define(&mut self, result: &[u32], parts: Vec<Id>) {
        self.tiles.insert(result[1], self.tiles[&result[0]]);
        self.parts.insert(result[1], parts);
    }

    /// A pointer to each tile of the matrix at `pointer`, which is to an element of an array.
    fn tile_pointers(
        &mut self,
        tile: Tile,
        pointer: Id,
        layout: Id,
        stride: Id,
    ) -> Option<Vec<Id>> {
        let &[ty, _, array, index] = &self.chains.get(&pointer)?[..] else {
            return None;
        };
        let lanes = self.lanes.get(&ty).copied().unwrap_or(1);
        let by_rows = self.code.value_of(layout)? == CooperativeMatrixLayout::RowMajorKHR as u32;
        let (stride, unsigned) = (self.code.value_of(stride)?, self.code.unsigned_type());
        let point_to = |(row, column)| {
            let (line, along) = if by_rows {
                (row, column)
            } else {
                (column, row)
            };
            let offset = self.code.constant(line * stride + along / lanes);
            let index = self.emit(Op::IAdd, unsigned, &[index, offset]);
            self.emit(Op::AccessChain, ty, &[array, index])
        };
        Some(tile.corners().map(point_to).collect())
    }

    fn multiply(&mut self, ty: Id, left: Id, right: Id, sums: Id) -> Option<Vec<Id>> {
        let across = (Shape::EDGE / self.shape.columns) as usize;
        let steps = (Shape::EDGE / self.shape.depth) as usize;
        let (left, right) = (
            self.parts.get(&left)?.clone(),
            self.parts.get(&right)?.clone(),
        );
        let mut sums = self.parts.get(&sums)?.clone();
        for step in 0..steps {
            for (at, sum) in sums.iter_mut().enumerate() {
                let factors = [
                    left[at / across * steps + step],
                    right[step * across + at % across],
                ];
                *sum = self.emit(
                    Op::CooperativeMatrixMulAddKHR,
                    ty,
                    &[factors[0], factors[1], *sum],
                );
            }
        }
        Some(sums)
    }

    fn rewrite(&mut self, instruction: &Instruction) -> Option<()> {
        let (op, operands) = (instruction.op, &instruction.operands[..]);
        let tile_of = |id: &Id| self.tiles.get(id).copied();
        match (op, operands) {
            (Op::ConstantNull | Op::Variable | Op::Load, [ty, _, rest @ ..])
                if self.tiles.contains_key(ty) =>
            {
                // Only the last operand can be a matrix: a load's source, or a variable's first value.
                let whole = rest.last().filter(|_| op == Op::Load || rest.len() == 2);
                let mut parts = Vec::new();
                for at in 0..tile_of(ty)?.corners().count() {
                    let mut own = rest.to_vec();
                    if let Some(whole) = whole {
                        *own.last_mut()? = self.parts.get(whole)?[at];
                    }
                    parts.push(self.emit(op, *ty, &own));
                }
                self.define(operands, parts);
            }
            (Op::Store, [variable, matrix]) if self.parts.contains_key(matrix) => {
                let pairs = self.parts.get(variable)?.iter().zip(&self.parts[matrix]);
                (self.output).extend(pairs.map(|(&to, &from)| Instruction::new(op, &[to, from])));
            }
            (Op::CooperativeMatrixLoadKHR, &[ty, _, pointer, layout, stride]) => {
                let pointers = self.tile_pointers(tile_of(&ty)?, pointer, layout, stride)?;
                let load = |pointer| self.emit(op, ty, &[pointer, layout, stride]);
                let parts = pointers.into_iter().map(load).collect();
                self.define(operands, parts);
            }
            (Op::CooperativeMatrixStoreKHR, &[pointer, matrix, layout, stride]) => {
                let pointers = self.tile_pointers(tile_of(&matrix)?, pointer, layout, stride)?;
                for (pointer, &part) in pointers.into_iter().zip(&self.parts[&matrix]) {
                    (self.output).push(Instruction::new(op, &[pointer, part, layout, stride]));
                }
            }
            (Op::CooperativeMatrixMulAddKHR, &[ty, _, left, right, sums]) => {
                let parts = self.multiply(ty, left, right, sums)?;
                self.define(operands, parts);
            }
            (_, [ty, ..]) if self.tiles.contains_key(ty) => return None,
            _ => self.output.push(instruction.clone()),
        }
        Some(())
    }
}

/// Gives each matrix type its tile's size, and says which that is for it and for pointers to it.
fn shrink_types(code: &mut Code, shape: Shape) -> Option<HashMap<Id, Tile>> {
    let mut tiles = HashMap::new();
    let types: Vec<_> = (code.all(Op::TypeCooperativeMatrixKHR).map(<[u32]>::to_vec)).collect();
    for declared in types {
        let (rows, columns) = match CooperativeMatrixUse::from_u32(code.value_of(declared[5])?)? {
            CooperativeMatrixUse::MatrixAKHR => (shape.rows, shape.depth),
            CooperativeMatrixUse::MatrixBKHR => (shape.depth, shape.columns),
            CooperativeMatrixUse::MatrixAccumulatorKHR => (shape.rows, shape.columns),
        };
        let sizes = [code.constant(rows), code.constant(columns)];
        let mut types = code.all_mut(Op::TypeCooperativeMatrixKHR);
        types.find(|ty| ty[0] == declared[0])?[3..5].copy_from_slice(&sizes);
        tiles.insert(declared[0], Tile { rows, columns });
    }
    for pointer in code.all(Op::TypePointer) {
        if let Some(&tile) = tiles.get(&pointer[2]) {
            tiles.insert(pointer[0], tile);
        }
    }
    Some(tiles)
}

/// Matrices must be loaded from and stored to plain arrays, with constant strides.
pub fn split(code: &mut Code, shape: Shape) -> Option<()> {
    let tiles = shrink_types(code, shape)?;
    if tiles.is_empty() {
        return Some(());
    }
    let vectors: HashMap<_, _> = code.all(Op::TypeVector).map(|ty| (ty[0], ty[2])).collect();
    let lanes = (code.all(Op::TypePointer))
        .filter_map(|pointer| Some((pointer[0], *vectors.get(&pointer[2])?)))
        .collect();
    let chains = (code
        .all(Op::AccessChain)
        .map(|chain| (chain[1], chain.to_vec())))
    .collect();
    // New constants go among the declarations, so those that name no matrix stay where they are.
    let kept = |each: &&Instruction| each.op != Op::Function;
    let count = code.instructions.iter().take_while(kept).count();
    let functions = code.instructions.split_off(count);
    let is_zero_matrix = |each: &mut Instruction| {
        each.op == Op::ConstantNull && tiles.contains_key(&each.operands[0])
    };
    let zeros: Vec<_> = code.instructions.extract_if(.., is_zero_matrix).collect();
    let mut splitter = Splitter {
        code,
        shape,
        tiles,
        parts: HashMap::new(),
        lanes,
        chains,
        output: Vec::new(),
    };
    for instruction in zeros.iter().chain(&functions) {
        splitter.rewrite(instruction)?;
    }
    splitter.code.instructions.append(&mut splitter.output);
    Some(())
}
