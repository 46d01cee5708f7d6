//! How OpenEXR's channels become bands. A file sorts them by name, and each may have a type of its own.

use crate::image::Element;
use exr::meta::attribute::{ChannelDescription, ChannelList, SampleType};

pub(super) fn element_of(sample_type: SampleType) -> Element {
    match sample_type {
        SampleType::F16 => Element::F16,
        SampleType::F32 => Element::F32,
        SampleType::U32 => Element::U32,
    }
}

/// The narrowest element that holds every value of all these types.
pub(super) fn common_element(types: impl Iterator<Item = SampleType>) -> Option<Element> {
    types.map(element_of).reduce(|one, other| match (one, other) {
        _ if one == other => one,
        (Element::F16 | Element::F32, Element::F16 | Element::F32) => Element::F32,
        _ => Element::F64,
    })
}

/// Gives the band of each channel. Layers stay in the order of their names. Within a layer, red, green, blue,
/// luminance and alpha come first.
pub(super) fn bands_of(channels: &[ChannelDescription]) -> Vec<usize> {
    let names: std::collections::HashSet<&[u8]> =
        channels.iter().map(|channel| channel.name.as_slice()).collect();
    let mut order: Vec<usize> = (0..channels.len()).collect();
    order.sort_by_cached_key(|&channel| {
        let name = channels[channel].name.as_slice();
        let (layer, own) =
            name.split_at(name.iter().rposition(|&byte| byte == b'.').map_or(0, |dot| dot + 1));
        // Beside an X, a Y is a coordinate.
        let is_coordinate = own == b"Y" && names.contains(&[layer, b"X"].concat()[..]);
        let rank =
            [b"R", b"G", b"B", b"Y", b"A"].iter().position(|known| own == *known && !is_coordinate);
        (layer, rank.unwrap_or(usize::MAX), own)
    });
    let mut bands = vec![0; channels.len()];
    for (band, channel) in order.into_iter().enumerate() {
        bands[channel] = band;
    }
    bands
}

/// Gives the bits of a number in another type. Where that type holds it, converting back gives the same bits.
pub(super) fn convert(bits: u64, from: Element, to: Element) -> u64 {
    let value = match from {
        _ if from == to => return bits,
        Element::U32 => bits as f64,
        Element::F64 => f64::from_bits(bits),
        _ => from.value_of(bits).into(),
    };
    match to {
        Element::U32 => value as u32 as u64,
        // A processor would change the payload of a NaN.
        _ if value.is_nan() => {
            let payload = bits << (64 - from.fraction_bits()) >> (64 - to.fraction_bits());
            let exponent = to.mask() >> 1 >> to.fraction_bits() << to.fraction_bits();
            bits >> (from.bits() - 1) << (to.bits() - 1) | exponent | payload
        }
        Element::F64 => value.to_bits(),
        _ => to.bits_of(value as f32),
    }
}

/// Gives the name of each band, if a raster carries the channels of an OpenEXR file. They are those of its first page.
pub fn band_names(metadata: &crate::Metadata) -> Option<Vec<String>> {
    let attribute =
        metadata.exr_attributes.iter().find(|attribute| attribute.name == b"channels")?;
    let channels = ChannelList::read(&mut exr::io::PeekRead::new(&attribute.value[..])).ok()?.list;
    let mut names = vec![String::new(); channels.len()];
    for (channel, band) in channels.iter().zip(bands_of(&channels)) {
        names[band] = String::from_utf8_lossy(channel.name.as_slice()).into();
    }
    Some(names)
}
