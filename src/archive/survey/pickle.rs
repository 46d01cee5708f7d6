//! Reads the shape of a binary pickle as a graph of values. It imports nothing and calls nothing.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

/// This is enough for about 50,000 tensors, and bounds the memory that the graph takes to about 100 MB.
const MOST_OPERATIONS: usize = 2 << 20;
/// Longer text is no name, and is not kept.
const LONGEST_TEXT: u64 = 1024;

/// A value's place in [`Pickle::values`].
pub(super) type Id = usize;

pub(super) enum Value {
    Integer(i64),
    /// A string, or the name of a class, function or constant without its module.
    Text(Box<str>),
    /// A list, tuple or set.
    Sequence(Vec<Id>),
    /// A dict, or an object. The keys and values alternate. What an object was made from has no key, and is in `parts`.
    Mapping(Box<Mapping>),
    /// A reference to something outside the pickle, which this value describes.
    Persistent(Id),
    Other,
}

#[derive(Default)]
pub(super) struct Mapping {
    pub pairs: Vec<Id>,
    pub parts: Vec<Id>,
}

pub(super) struct Pickle {
    pub values: Vec<Value>,
    pub root: Id,
}

impl Pickle {
    /// Reads up to the end of one pickle. Gives `None` if it is malformed, is of a text protocol, or is too long.
    pub fn read(input: &mut impl BufRead) -> Option<Self> {
        let mut machine = Machine::default();
        for _ in 0..MOST_OPERATIONS {
            match number(input, 1)? as u8 {
                b'.' => return Some(Self { root: machine.stack.pop()?, values: machine.values }),
                code => machine.step(code, input)?,
            }
        }
        None
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Value::Text(text) = &self.values[id] { Some(text) } else { None }
    }

    pub fn count(&self, id: Id) -> Option<u64> {
        if let Value::Integer(integer) = self.values[id] { integer.try_into().ok() } else { None }
    }

    pub fn items(&self, id: Id) -> Option<&[Id]> {
        if let Value::Sequence(items) = &self.values[id] { Some(items) } else { None }
    }
}

/// Reads a little-endian number of up to 8 bytes.
pub(super) fn number(input: &mut impl Read, bytes: usize) -> Option<u64> {
    let mut all = [0; 8];
    input.read_exact(&mut all[..bytes]).ok().map(|()| u64::from_le_bytes(all))
}

/// Reads some bytes after their count, which itself takes `count_bytes`. It skips more than [`LONGEST_TEXT`].
fn counted(input: &mut impl Read, count_bytes: usize) -> Option<Option<Vec<u8>>> {
    let length = number(input, count_bytes)?;
    if length > LONGEST_TEXT {
        return (io::copy(&mut input.take(length), &mut io::sink()).ok()? == length)
            .then_some(None);
    }
    let mut bytes = vec![0; length as usize];
    input.read_exact(&mut bytes).ok().map(|()| Some(bytes))
}

/// Many operations come in a family of `codes`, whose numbers take 1, 4 and 8 bytes.
fn size_of_count(code: u8, codes: &[u8]) -> usize {
    [1, 4, 8][codes.iter().position(|&listed| listed == code).expect("it is of the family")]
}

#[derive(Default)]
struct Machine {
    values: Vec<Value>,
    stack: Vec<Id>,
    /// These are the heights that the stack had at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    text_bytes: usize,
}

impl Machine {
    fn pop(&mut self, count: usize) -> Option<Vec<Id>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Id>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn text(&mut self, bytes: Option<Vec<u8>>) -> Option<Value> {
        let Some(bytes) = bytes else { return Some(Value::Other) };
        self.text_bytes += bytes.len();
        (self.text_bytes < 8 * MOST_OPERATIONS)
            .then(|| Value::Text(String::from_utf8_lossy(&bytes).into()))
    }

    /// Adds items to the container at the top of the stack. They are keys and values if `are_pairs`.
    fn extend(&mut self, items: Vec<Id>, are_pairs: bool) -> Option<()> {
        match &mut self.values[*self.stack.last()?] {
            Value::Sequence(own) => own.extend(items),
            Value::Mapping(own) if are_pairs => own.pairs.extend(items),
            Value::Mapping(own) => own.parts.extend(items),
            _ => return None,
        }
        Some(())
    }

    /// Takes one operation. The comments give the names that Python's `pickletools` has for them.
    fn step(&mut self, code: u8, input: &mut impl BufRead) -> Option<()> {
        match code {
            // PROTO and FRAME.
            0x80 => _ = number(input, 1)?,
            0x95 => _ = number(input, 8)?,
            // MARK, POP and POP_MARK.
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.stack.pop()?,
            b'1' => _ = self.pop_to_mark()?,
            // BINPUT, LONG_BINPUT and MEMOIZE.
            b'q' | b'r' => {
                _ = self
                    .memo
                    .insert(number(input, size_of_count(code, b"qr"))?, *self.stack.last()?)
            }
            0x94 => _ = self.memo.insert(self.memo.len() as u64, *self.stack.last()?),
            // BINGET and LONG_BINGET.
            b'h' | b'j' => {
                self.stack.push(*self.memo.get(&number(input, size_of_count(code, b"hj"))?)?)
            }
            // APPEND, BUILD, SETITEM, APPENDS, ADDITEMS and SETITEMS.
            b'a' | b'b' => self.pop(1).and_then(|items| self.extend(items, false))?,
            b's' => self.pop(2).and_then(|items| self.extend(items, true))?,
            b'e' | 0x90 | b'u' => {
                self.pop_to_mark().and_then(|items| self.extend(items, code == b'u'))?
            }
            // STACK_GLOBAL finds a module and a name on the stack.
            0x93 => self.pop(2).map(|names| self.stack.push(names[1]))?,
            _ => {
                let value = self.make(code, input)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Some(())
    }

    /// Takes an operation that makes a value.
    fn make(&mut self, code: u8, input: &mut impl BufRead) -> Option<Value> {
        let object = |parts| Value::Mapping(Box::new(Mapping { pairs: Vec::new(), parts }));
        Some(match code {
            // NONE, NEWTRUE, NEWFALSE and BINFLOAT.
            b'N' | 0x88 | 0x89 => Value::Other,
            b'G' => number(input, 8).map(|_| Value::Other)?,
            // BININT1, BININT2, BININT, LONG1 and LONG4.
            b'K' => Value::Integer(number(input, 1)? as i64),
            b'M' => Value::Integer(number(input, 2)? as i64),
            b'J' => Value::Integer((number(input, 4)? as i32).into()),
            0x8a | 0x8b => {
                match counted(input, size_of_count(code, &[0x8a, 0x8b]))?
                    .filter(|bytes| bytes.len() <= 8)
                {
                    Some(bytes) => {
                        let sign = bytes.last().map_or(0, |&last| i64::from(last as i8 >> 7));
                        Value::Integer(
                            bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte)),
                        )
                    }
                    None => Value::Other,
                }
            }
            // The three sizes of BINUNICODE, and the two of BINSTRING.
            0x8c | b'X' | 0x8d => {
                self.text(counted(input, size_of_count(code, &[0x8c, b'X', 0x8d]))?)?
            }
            b'U' | b'T' => self.text(counted(input, size_of_count(code, b"UT"))?)?,
            // The three sizes of BINBYTES, and BYTEARRAY8.
            b'C' | b'B' | 0x8e => {
                counted(input, size_of_count(code, &[b'C', b'B', 0x8e])).map(|_| Value::Other)?
            }
            0x96 => counted(input, 8).map(|_| Value::Other)?,
            // GLOBAL has a line for the module and one for the name.
            b'c' => {
                let mut line = Vec::new();
                for _ in 0..2 {
                    line.clear();
                    input.take(LONGEST_TEXT).read_until(b'\n', &mut line).ok()?;
                    line.pop_if(|last| *last == b'\n')?;
                }
                self.text(Some(line))?
            }
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET, TUPLE1 to TUPLE3, TUPLE, LIST and FROZENSET.
            b')' | b']' | 0x8f => Value::Sequence(Vec::new()),
            0x85..=0x87 => Value::Sequence(self.pop(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => Value::Sequence(self.pop_to_mark()?),
            // EMPTY_DICT, REDUCE, NEWOBJ, NEWOBJ_EX and BINPERSID.
            b'}' => object(Vec::new()),
            b'R' | 0x81 => object(self.pop(2)?),
            0x92 => object(self.pop(3)?),
            b'Q' => Value::Persistent(self.stack.pop()?),
            _ => return None,
        })
    }
}
