//! Makes the fit that a dataset's images reuse.

use super::options::PackOptions;
use super::plan::PackPlan;
use super::progress::{Event, Progress};
use crate::convert;
use crate::dataset::pipeline;
use crate::error::Result;
use crate::mode::Mode;
use crate::options::EncodeOptions;
use std::ops::ControlFlow;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// During the fit, the listener gets an event this often, so that it can stop the job.
const EVENT_PERIOD: Duration = Duration::from_millis(100);

/// Gives the plan's options for images, with a fit if one was asked for. Every part and every later run fits to the same
/// samples.
pub(super) fn options_for(plan: &PackPlan, progress: &mut Progress) -> Result<EncodeOptions> {
    let PackOptions { encode, limits, threads, fit_backend, .. } = &plan.options;
    let Some(backend) = fit_backend.filter(|_| encode.mode == Mode::Learned) else {
        return Ok(encode.clone());
    };
    let fields = plan.catalog.fields.len().max(1);
    let samples = convert::spread_over(plan.catalog.paired() / fields);
    let numbers = samples.into_iter().flat_map(|sample| sample * fields..(sample + 1) * fields);
    let paths: Vec<_> = numbers.map(|number| plan.path(number)).collect();

    let (stop, callers) = (Arc::new(OnceLock::new()), encode.clone());
    let seen = stop.clone();
    let stoppable =
        encode.clone().progress(move |bytes| match (seen.get(), callers.report(bytes)) {
            (None, Ok(())) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        });
    let (sender, results) = mpsc::channel();
    let fitted = pipeline::pool(*threads)?.in_place_scope(|scope| {
        scope.spawn(move |_| drop(sender.send(convert::fit_to_files(&paths, &stoppable, limits))));
        loop {
            match results.recv_timeout(EVENT_PERIOD) {
                Err(RecvTimeoutError::Timeout) => {}
                // Without a result the fit has panicked, and the scope passes that on.
                result => return result.ok(),
            }
            if let Err(stopped) = progress.advance(0) {
                return Some(Err(stop.get_or_init(|| stopped).clone()));
            }
        }
    });
    let (fit, note) = fitted.expect("the fit has not panicked")?;
    note.map_or(Ok(()), |note| progress.emit(Event::Note(note)))?;
    Ok(encode.clone().reuse(&fit.backend(backend)?))
}
