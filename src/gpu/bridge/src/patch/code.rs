//! A SPIR-V module as a list of instructions.

use spirv::{Capability, Op};

const HEADER_WORDS: usize = 5;
const ID_BOUND: usize = 3;

pub type Id = u32;

#[derive(Clone)]
pub struct Instruction {
    pub op: Op,
    /// They begin with the result's type and id, where there are any.
    pub operands: Vec<u32>,
}

impl Instruction {
    pub fn new(op: Op, operands: &[u32]) -> Self {
        let operands = operands.to_vec();
        Instruction { op, operands }
    }
}

pub struct Code {
    header: [u32; HEADER_WORDS],
    pub instructions: Vec<Instruction>,
}

impl Code {
    pub fn parse(words: &[u32]) -> Option<Self> {
        let (&header, mut rest) = words.split_first_chunk()?;
        let mut instructions = Vec::new();
        while let Some(&first) = rest.first() {
            let (own, after) = rest.split_at_checked(first as usize >> 16)?;
            instructions.push(Instruction::new(
                Op::from_u32(first & 0xffff)?,
                own.get(1..)?,
            ));
            rest = after;
        }
        Some(Code {
            header,
            instructions,
        })
    }

    pub fn assemble(&self) -> Vec<u32> {
        let mut words = self.header.to_vec();
        for Instruction { op, operands } in &self.instructions {
            words.push((operands.len() as u32 + 1) << 16 | *op as u32);
            words.extend(operands);
        }
        words
    }

    /// The operands of each instruction of one kind.
    pub fn all(&self, op: Op) -> impl Iterator<Item = &[u32]> {
        let matching = self.instructions.iter().filter(move |each| each.op == op);
        matching.map(|each| &each.operands[..])
    }

    pub fn all_mut(&mut self, op: Op) -> impl Iterator<Item = &mut Vec<u32>> {
        let matching = (self.instructions.iter_mut()).filter(move |each| each.op == op);
        matching.map(|each| &mut each.operands)
    }

    pub fn needs(&self, capability: Capability) -> bool {
        (self.all(Op::Capability)).any(|operands| operands[0] == capability as u32)
    }

    pub fn new_id(&mut self) -> Id {
        self.header[ID_BOUND] += 1;
        self.header[ID_BOUND] - 1
    }

    pub fn value_of(&self, constant: Id) -> Option<u32> {
        let found = self.all(Op::Constant).find(|found| found[1] == constant);
        found.map(|operands| operands[2])
    }

    /// Where the type u32 is declared. Its constants are added directly after it.
    fn unsigned_position(&mut self) -> usize {
        let is_u32 = |each: &Instruction| each.op == Op::TypeInt && each.operands[1..] == [32, 0];
        self.instructions
            .iter()
            .position(is_u32)
            .unwrap_or_else(|| {
                let declaration = Instruction::new(Op::TypeInt, &[self.new_id(), 32, 0]);
                let at = (self.instructions.iter()).take_while(|each| each.op != Op::Function);
                let at = at.count();
                self.instructions.insert(at, declaration);
                at
            })
    }

    pub fn unsigned_type(&mut self) -> Id {
        let at = self.unsigned_position();
        self.instructions[at].operands[0]
    }

    /// A new u32 constant, which every instruction that can follow that type may use.
    pub fn constant(&mut self, value: u32) -> Id {
        let (at, ty, id) = (
            self.unsigned_position(),
            self.unsigned_type(),
            self.new_id(),
        );
        let declaration = Instruction::new(Op::Constant, &[ty, id, value]);
        self.instructions.insert(at + 1, declaration);
        id
    }
}
