//! Streams of bits, each byte's least significant first.

/// A stream broke the rules of its mode.
pub(crate) struct Damaged;

pub(crate) fn bit_length(value: u32) -> u32 {
    32 - value.leading_zeros()
}

/// A difference modulo 2^`bits`, as a signed number.
pub(crate) fn signed(difference: u32, bits: u32) -> i32 {
    (difference << (32 - bits)) as i32 >> (32 - bits)
}

/// Maps 0, -1, 1, -2 and so on to 0, 1, 2, 3 and so on.
pub(crate) fn zigzag(value: i32) -> u32 {
    (value << 1 ^ value >> 31) as u32
}

pub(crate) fn unzigzag(number: u32) -> i32 {
    (number >> 1) as i32 ^ -((number & 1) as i32)
}

#[derive(Default)]
pub(crate) struct BitWriter {
    bytes: Vec<u8>,
    /// These bits, fewer than 32, are not yet in `bytes`.
    pending: u64,
    pending_bits: u32,
}

impl BitWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Appends `value`, which fits in `bits` bits: 32 at most.
    #[inline]
    pub fn put(&mut self, value: u32, bits: u32) {
        self.pending |= u64::from(value) << self.pending_bits;
        self.pending_bits += bits;
        if self.pending_bits >= 32 {
            self.bytes.extend_from_slice(&(self.pending as u32).to_le_bytes());
            self.pending >>= 32;
            self.pending_bits -= 32;
        }
    }

    /// Appends `zeros` zeros, 31 at most, and a one.
    #[inline]
    pub fn put_unary(&mut self, zeros: u32) {
        self.put(1 << zeros, zeros + 1);
    }

    /// The stream, with zeros up to a whole byte.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.extend(&self.pending.to_le_bytes()[..self.pending_bits.div_ceil(8) as usize]);
        self.bytes
    }
}

/// Reads zeros past the stream's end, which [`Self::finish`] then reports.
pub(crate) struct BitReader<'a> {
    bytes: &'a [u8],
    /// The bits taken so far.
    pub position: usize,
}

impl<'a> BitReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The next 32 bits.
    #[inline]
    fn peek(&self) -> u32 {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let window = match rest.first_chunk() {
            Some(eight) => u64::from_le_bytes(*eight),
            None => rest.iter().rfold(0, |window, &byte| window << 8 | u64::from(byte)),
        };
        (window >> (self.position % 8)) as u32
    }

    /// Takes a number of up to 31 bits.
    #[inline]
    pub fn take(&mut self, bits: u32) -> u32 {
        let value = self.peek() & ((1 << bits) - 1);
        self.position += bits as usize;
        value
    }

    #[inline]
    pub fn take_flag(&mut self) -> bool {
        self.take(1) == 1
    }

    /// Takes zeros and a one, and counts the zeros. More than `most`, which is under 32, is damage.
    #[inline]
    pub fn take_unary(&mut self, most: u32) -> Result<u32, Damaged> {
        let zeros = self.peek().trailing_zeros();
        self.position += zeros as usize + 1;
        if zeros <= most { Ok(zeros) } else { Err(Damaged) }
    }

    /// Checks that reading ended in the stream's last byte.
    pub fn finish(self) -> Result<(), Damaged> {
        if self.position.div_ceil(8) == self.bytes.len() { Ok(()) } else { Err(Damaged) }
    }
}
