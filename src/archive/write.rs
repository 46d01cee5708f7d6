//! Compresses a stream, a file or a folder.

use super::base::Base;
use super::coder::{self, Encoded};
use super::directory::Source;
use super::folder::{self, Found};
use super::learner::Learner;
use super::ledger::{ARRAY_BYTES, Cut, Ledger, Summary};
use super::stream::{Buffers, cannot};
use super::survey::Survey;
use super::tasks::{OrderedTasks, with_scope};
use crate::decoder::{Backend, Decoder};
use crate::error::{Error, Result};
use crate::files::Input;
use crate::options::Listener;
use crate::tensor::{DType, max_coded_bytes};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;

/// How the bytes that are not floats are coded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CompressMode {
    /// By their frequencies alone, at gigabytes a second. It suits checkpoints, which have few such bytes.
    #[default]
    Rans,
    /// By a small neural network that learns as it goes. Text and tables come out smaller than with `xz -9`. Compressing and
    /// decompressing both take about a second for each megabyte on one core, and far less on a GPU.
    Learned,
}

/// How to compress. Compression is lossless whatever is chosen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CompressOptions {
    dtype: Option<DType>,
    base: Option<Base>,
    mode: CompressMode,
    backend: Backend,
    listener: Option<Listener>,
}

impl CompressOptions {
    /// Sets how the bytes that are not floats are coded: [`CompressMode::Rans`] by default.
    #[must_use]
    pub fn mode(mut self, mode: CompressMode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets where [`CompressMode::Learned`] runs. Every backend writes the same bytes. By default, an input of 1 MiB or more
    /// goes to a hardware GPU if there is one.
    #[must_use]
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Codes the whole input as elements of this type, and looks for no tensors in it. By default a file of tensors is
    /// recognised by its content, and any other is coded as bytes.
    #[must_use]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Stores only the changes from this base, for each tensor that has the same name and shape there. Reading the
    /// archive then needs [`Archive::with_base`](super::Archive::with_base).
    #[must_use]
    pub fn base(mut self, base: &Base) -> Self {
        self.base = Some(base.clone());
        self
    }

    /// Sets a function that gets the number of the input's bytes that were done since its last call. Returning `Break`
    /// stops the work with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped).
    #[must_use]
    pub fn progress(
        mut self,
        listener: impl Fn(u64) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        self.listener = Some(Listener::new(listener));
        self
    }

    fn survey(&self, look: impl FnOnce() -> io::Result<Survey>) -> Result<Survey> {
        if self.dtype.is_some() { Ok(Survey::RAW) } else { look().map_err(cannot("read")) }
    }
}

/// Compresses all of `input` to an archive, on as many threads as the current [rayon](https://docs.rs/rayon) pool has. To bound
/// its memory, a large input gets at most eight.
///
/// It finds the tensors of a `.safetensors` or `.npy` file. For those of a `torch.save` or `.npz` file, use
/// [`compress_file`]. If it fails, the output is incomplete, and [`Archive::open`](super::Archive::open) refuses it.
pub fn compress(
    mut input: impl Read,
    output: impl Write,
    options: &CompressOptions,
) -> Result<Summary> {
    let mut head = Vec::new();
    let survey = options.survey(|| Survey::of_stream(&mut input, &mut head))?;
    write(output, survey.source, survey.expected_bytes(), options, |writer| {
        writer.add_file(None, survey, head.chain(input))
    })
}

/// Does what [`compress`] does, from a file's current position. It also finds the tensors of a `torch.save` or `.npz` file,
/// and it fails if the file changes meanwhile.
pub fn compress_file(
    mut file: File,
    output: impl Write,
    options: &CompressOptions,
) -> Result<Summary> {
    let metadata = file.metadata().map_err(cannot("read"))?;
    if !(metadata.is_file() && file.stream_position().is_ok_and(|at| at == 0)) {
        return compress(Input::new(file).map_err(cannot("read"))?, output, options);
    }
    let (survey, input) = open(file, options)?;
    write(output, survey.source, metadata.len(), options, |writer| {
        writer.add_file(None, survey, input)
    })
}

/// Compresses a folder with all that it holds, and treats each file as [`compress_file`] does. Tensors and files that
/// occur twice are stored once.
///
/// The archive keeps names, contents and permissions. It stores a symbolic link as what the link leads to, with a note.
pub fn compress_folder(
    path: impl AsRef<Path>,
    output: impl Write,
    options: &CompressOptions,
) -> Result<Summary> {
    let (members, links) = folder::list(path.as_ref())?;
    if !members[0].member.is_folder {
        return Err(Error::invalid("it is not a folder"));
    }
    write(output, Source::Folder, u64::MAX, options, |writer| {
        if links > 0 {
            let note = format!(
                "its symbolic links ({links}) are stored as the files and folders that they lead to"
            );
            writer.ledger.summary.notes.push(note);
        }
        for Found { member, path, metadata } in members {
            let first_part = writer.ledger.directory.parts.len();
            if !member.is_folder {
                let opened =
                    File::open(path).map_err(cannot("read")).and_then(|file| open(file, options));
                // The bound keeps this from reading its own output without end, should that lie in the folder.
                let added = opened.and_then(|(survey, input)| {
                    let mut input = input.take(metadata.len() + 1);
                    writer.add_file(Some(&member.path), survey, &mut input)?;
                    let has_grown = input.limit() == 0;
                    if has_grown {
                        Err(cannot("read")(io::Error::other("it changed while it was read")))
                    } else {
                        Ok(())
                    }
                });
                added.map_err(|error| error.within(&member.path))?;
            }
            writer.ledger.close_member(member, first_part);
        }
        Ok(())
    })
}

/// Surveys a regular file, and gives it back at its start.
fn open(file: File, options: &CompressOptions) -> Result<(Survey, Input)> {
    let input = file.try_clone().and_then(Input::new).map_err(cannot("read"))?;
    let survey = options.survey(|| Survey::of_file(&file))?;
    (&file).rewind().map_err(cannot("read"))?;
    Ok((survey, input))
}

/// Writes an archive of the files that `fill` adds, which have about `expected_bytes`.
fn write<'a, W: Write>(
    mut output: W,
    source: Source,
    expected_bytes: u64,
    options: &'a CompressOptions,
    fill: impl FnOnce(&mut ArchiveWriter<'_, 'a, &mut W>) -> Result<()>,
) -> Result<Summary> {
    let learner = match options.mode {
        CompressMode::Rans => None,
        CompressMode::Learned => {
            Some(Learner::new(Decoder::for_archives(options.backend)?, options.listener.clone()))
        }
    };
    let ledger = Ledger::new(source, options.base.as_ref(), learner.is_some());
    output.write_all(&ledger.header()).map_err(cannot("write"))?;
    let (end, summary) = with_scope(expected_bytes, |scope| {
        let (tasks, buffers) = (OrderedTasks::new(scope), Buffers::default());
        let mut writer =
            ArchiveWriter { output: &mut output, options, ledger, tasks, buffers, learner };
        fill(&mut writer)?;
        writer.finish()
    })?;
    output.write_all(&end).and_then(|()| output.flush()).map_err(cannot("write"))?;
    Ok(summary)
}

struct ArchiveWriter<'s, 'a, W> {
    output: W,
    options: &'a CompressOptions,
    ledger: Ledger,
    tasks: OrderedTasks<'s, 'a, Result<Done>>,
    buffers: Buffers,
    learner: Option<Learner>,
}

/// An array that a task has coded.
struct Done {
    cut: Cut,
    encoded: Encoded,
    coded: Vec<u8>,
    /// These held the array and its base.
    buffers: [Vec<u8>; 2],
}

/// Fills `bytes` as far as the input reaches, and gives the number that it read.
fn fill(input: &mut impl Read, bytes: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < bytes.len() {
        match input.read(&mut bytes[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}

impl<W: Write> ArchiveWriter<'_, '_, W> {
    /// `path` is the file's place in a folder.
    fn add_file(&mut self, path: Option<&str>, survey: Survey, mut input: impl Read) -> Result<()> {
        let mut has_ended = false;
        for span in self.ledger.spans(path, survey, self.options.dtype.unwrap_or(DType::U8)) {
            self.ledger.open_part(&span);
            let mut offset = 0;
            while offset < span.bytes && !has_ended {
                let wanted = ARRAY_BYTES.min(span.bytes - offset) as usize;
                let mut raw = self.buffers.take(wanted)?;
                let length = fill(&mut input, &mut raw).map_err(cannot("read"))?;
                has_ended = length < wanted;
                if has_ended {
                    // A short array must not keep the large buffer.
                    let short = raw[..length].to_vec();
                    self.buffers.give_back(std::mem::replace(&mut raw, short));
                }
                for cut in self.ledger.cut(&span, offset, length as u64) {
                    let rest = raw.split_off(cut.bytes as usize);
                    self.start(cut, std::mem::replace(&mut raw, rest))?;
                }
                offset += length as u64;
            }
            self.ledger.close_part(&span, offset, has_ended);
            if let Some(tensor) = span.tensor.filter(|_| has_ended) {
                self.ledger.note_flaw(
                    path,
                    format!("it is cut short, before the end of the tensor {:?}", tensor.name),
                );
                break;
            }
        }
        Ok(())
    }

    fn start(&mut self, cut: Cut, raw: Vec<u8>) -> Result<()> {
        while let Some(done) = self.tasks.make_room() {
            self.put(done?)?;
        }
        let base = self.options.base.as_ref();
        // A delta needs its base. It is small, so only an array that is coded alone gets room from the pool.
        let room = max_coded_bytes(cut.dtype, cut.bytes / cut.dtype.bytes() as u64) as usize;
        let (mut base_bytes, spare) = match cut.base {
            Some(_) => (self.buffers.take(raw.len())?, Vec::new()),
            None => (Vec::new(), self.buffers.take(room)?),
        };
        let is_alone = self.tasks.is_idle();
        self.tasks.start((raw.len() + base_bytes.len()) as u64, move || {
            let read =
                base.zip(cut.base.as_ref()).map(|(base, range)| base.read(range, &mut base_bytes));
            let threads = if is_alone { rayon::current_num_threads() } else { 1 };
            let (encoded, coded) = coder::encode(
                &raw,
                &cut,
                read.transpose()?.map(|()| &base_bytes[..]),
                spare,
                threads,
            )?;
            Ok(Done { cut, encoded, coded, buffers: [raw, base_bytes] })
        });
        Ok(())
    }

    fn put(&mut self, Done { cut, encoded, coded, buffers }: Done) -> Result<()> {
        let mut sink = sink(&mut self.ledger, &mut self.output);
        let waits = match &mut self.learner {
            Some(learner) => {
                learner.take(cut.clone(), encoded, (&buffers[0], &coded), &mut sink)?
            }
            None => sink(&cut, encoded, &coded).map(|()| false)?,
        };
        buffers
            .into_iter()
            .chain(cut.base.is_none().then_some(coded))
            .filter(|buffer| !buffer.is_empty())
            .for_each(|buffer| self.buffers.give_back(buffer));
        self.options
            .listener
            .as_ref()
            .filter(|_| !waits)
            .map_or(Ok(()), |listener| listener.report(cut.bytes))
    }

    /// Gives the last bytes of the archive, which follow the arrays.
    fn finish(mut self) -> Result<(Vec<u8>, Summary)> {
        while let Some(done) = self.tasks.next() {
            self.put(done?)?;
        }
        if let Some(mut learner) = self.learner {
            learner.flush(&mut sink(&mut self.ledger, &mut self.output))?;
            let summary = &mut self.ledger.summary;
            summary.learned_on = Some(learner.processor());
            if learner.learned_bytes < summary.decoded_bytes / 10 {
                summary.notes.push(format!(
                    "learned mode applied to only {} of its bytes, because floats and changes from a base keep their own coders",
                    learner.learned_bytes
                ));
            }
        }
        self.ledger.finish()
    }
}

/// Gives the function that records an array and writes it.
fn sink(
    ledger: &mut Ledger,
    output: &mut impl Write,
) -> impl FnMut(&Cut, Encoded, &[u8]) -> Result<()> {
    move |cut, encoded, coded| {
        let length = ledger.record(cut, encoded) as usize;
        output.write_all(&coded[..length]).map_err(cannot("write"))
    }
}
