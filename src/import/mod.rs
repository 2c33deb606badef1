//! Turns YuniKorn's, Volcano's and YARN's configuration files into ours.

mod draft;
mod quantities;
mod render;
mod volcano;
mod yaml;
mod yarn;
mod yunikorn;

use std::path::PathBuf;

use miette::{Result, WrapErr, miette};

use self::draft::Remark;
use crate::spec::file::{name_of, read_text};
use crate::spec::{Document, Settings};

/// One file to import.
struct Source {
    /// What messages call the file.
    name: String,
    text: String,
}

#[derive(Debug)]
pub struct Imported {
    pub toml: String,
    /// What works otherwise than in the source, and gives nobody more.
    pub notes: Vec<String>,
    /// The quotas and access lists that are looser than in the source.
    pub losses: Vec<String>,
}

/// The files are those of one cluster. The result has passed the same check as any configuration.
pub fn import(paths: &[PathBuf]) -> Result<Imported> {
    let read = |path: &PathBuf| Ok(Source { name: name_of(path), text: read_text(path)? });
    let sources: Vec<Source> = paths.iter().map(read).collect::<Result<_>>()?;
    let (of_yarn, others): (Vec<_>, Vec<_>) =
        sources.iter().partition(|one| yarn::claims(one) && !yunikorn::claims(one));
    let draft = match (of_yarn.first(), others.first()) {
        _ if sources.iter().any(volcano::claims) => volcano::import(&sources)?,
        (Some(one), Some(other)) => {
            return Err(miette!(
                help = "import each cluster's files by themselves",
                "{} is one of YARN's files, but {} is not",
                one.name,
                other.name
            ));
        }
        (Some(_), None) => yarn::import(&sources)?,
        (None, _) => yunikorn::import(&sources)?,
    };
    let file_names = paths.iter().filter_map(|path| path.file_name()?.to_str());
    let toml = render::render(&draft, &file_names.collect::<Vec<_>>());
    let document = Document::new("the imported configuration", &toml);
    let settings = document.root().and_then(Settings::from_table);
    let settings = settings.wrap_err("the source has a setting that Allotter cannot take")?;

    let (mut notes, mut losses) = (Vec::new(), Vec::new());
    for (subject, remark) in draft.all_remarks() {
        let (list, text) = match remark {
            Remark::Note(text) => (&mut notes, text),
            Remark::Loss(text) => (&mut losses, text),
        };
        list.push(subject.map_or_else(|| text.clone(), |subject| format!("{subject}: {text}")));
    }
    notes.extend(settings.warnings().iter().map(ToString::to_string));
    Ok(Imported { toml, notes, losses })
}
