//! A batch script, and the options in its `#SBATCH` lines.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use miette::{IntoDiagnostic, Result, bail, ensure, miette};

/// Slurm still reads the second, which is older.
const MARKS: [&[u8]; 2] = [b"#SBATCH", b"#SLURM "];

/// With its encoding, this leaves room for the environment in the 2 MiB that a command may have.
const BYTES_MAX: u64 = 768 << 10;

#[derive(Debug)]
pub struct Script {
    /// It starts with `#!`.
    pub text: Vec<u8>,
}

/// The options on one line.
#[derive(Debug, PartialEq)]
pub struct Directive {
    pub line: usize,
    pub words: Vec<OsString>,
}

impl Script {
    pub fn wrap(command: OsString) -> Self {
        Self { text: [b"#!/bin/sh\n", &command.into_vec()[..], b"\n"].concat() }
    }

    /// A script that was saved on Windows is taken without its byte order mark and carriage returns.
    pub fn read(source: impl Read) -> Result<Self> {
        let mut saved = Vec::new();
        source.take(BYTES_MAX + 1).read_to_end(&mut saved).into_diagnostic()?;
        if saved.len() as u64 > BYTES_MAX {
            let help = "keep its data in a file of its own";
            return Err(miette!(help = help, "a script has at most {} KiB", BYTES_MAX >> 10));
        }
        let text = saved.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&saved);
        ensure!(!text.trim_ascii().is_empty(), "Batch script is empty!");
        if text.contains(&0) {
            let help = "save it as UTF-8 text, or run a program with --wrap";
            return Err(miette!(help = help, "the script has NUL characters"));
        }
        if !text.starts_with(b"#!") {
            let help = "its first line must name an interpreter, like #!/bin/bash";
            return Err(miette!(help = help, "This does not look like a batch script"));
        }
        let has_dos_breaks = lines(text).next().is_some_and(|(_, first)| first.ends_with(b"\r"));
        let has_return = |(_, line): &(usize, &[u8])| line.ends_with(b"\r");
        if let Some((line, _)) = lines(text).find(has_return).filter(|_| !has_dos_breaks) {
            let help = "it could be data or a mistake: end all lines alike, as `dos2unix` does";
            return Err(miette!(
                help = help,
                "line {line} has a DOS line break, and line 1 has not"
            ));
        }
        let lines = lines(text).map(|(_, line)| line.strip_suffix(b"\r").unwrap_or(line));
        Ok(Self { text: lines.collect::<Vec<_>>().join(&b'\n') })
    }

    pub fn directives(&self) -> Result<Vec<Directive>> {
        let mut directives = Vec::new();
        for (line, text) in header(&self.text) {
            let Some(options) = options_of(text) else { continue };
            let Some(words) = shlex::bytes::split(without_comment(options)) else {
                bail!("line {line} has a quote that is not closed");
            };
            directives.push(Directive {
                line,
                words: words.into_iter().map(OsString::from_vec).collect(),
            });
        }
        Ok(directives)
    }

    /// The first `#SBATCH` line that counts as a comment, since it is indented or follows a command.
    pub fn misplaced_directive(&self) -> Option<usize> {
        let header_lines = header(&self.text).count();
        let is_misplaced = |&(line, text): &(usize, &[u8])| {
            options_of(text.trim_ascii_start()).is_some()
                && (line > header_lines || options_of(text).is_none())
        };
        lines(&self.text).find(is_misplaced).map(|(line, _)| line)
    }

    /// The mark of another scheduler's options, which Slurm would read too.
    pub fn foreign_mark(&self) -> Option<&'static str> {
        let has =
            |mark: &&str| header(&self.text).any(|(_, text)| text.starts_with(mark.as_bytes()));
        ["#PBS ", "#BSUB "].into_iter().find(has).map(str::trim_end)
    }
}

/// Whether the file is a script that asks for something in `#SBATCH` lines.
pub fn has_directives(path: &Path) -> bool {
    let file = path.is_file().then(|| std::fs::File::open(path).ok()).flatten();
    let mut start = Vec::new();
    let is_read = file.is_some_and(|file| file.take(64 << 10).read_to_end(&mut start).is_ok());
    is_read && header(&start).any(|(_, text)| options_of(text).is_some())
}

fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    (1..).zip(text.split(|&byte| byte == b'\n'))
}

/// The lines before the first command.
fn header(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    lines(text).take_while(|(_, text)| text.trim_ascii_start().first().is_none_or(|&c| c == b'#'))
}

/// Unlike a shell, Slurm starts a comment even inside a word, and passes over a backslash at the end.
fn without_comment(options: &[u8]) -> &[u8] {
    let (mut quote, mut is_escaped) = (None, false);
    for (at, &byte) in options.iter().enumerate() {
        match byte {
            _ if is_escaped => {}
            b'#' if quote.is_none() => return &options[..at],
            b'\'' | b'"' if quote == Some(byte) => quote = None,
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ => {}
        }
        is_escaped = !is_escaped && byte == b'\\' && quote != Some(b'\'');
    }
    &options[..options.len() - usize::from(is_escaped)]
}

fn options_of(line: &[u8]) -> Option<&[u8]> {
    MARKS.iter().find_map(|mark| line.strip_prefix(*mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        let directives = Script::read(text.as_bytes()).unwrap().directives().unwrap();
        directives
            .into_iter()
            .flat_map(|line| line.words)
            .map(|w| w.into_string().unwrap())
            .collect()
    }

    #[test]
    fn directives_end_at_the_first_command() {
        let text = "#!/bin/sh\n\n# a note\n#SBATCH -J 'a b' --time=5 # it's short\n##SBATCH -n9\n\
                    #SBATCH\t-c2\necho\n#SBATCH -n3\n";
        assert_eq!(words(text), ["-J", "a b", "--time=5", "-c2"]);
        assert_eq!(Script::read(text.as_bytes()).unwrap().misplaced_directive(), Some(8));
    }

    #[test]
    fn a_comment_starts_anywhere_outside_quotes() {
        let text = "#!/bin/sh\n#SBATCH --mem=4G#note\n#SBATCH -J 'a#b' \\\n#SLURM -o a\\#b\n";
        assert_eq!(words(text), ["--mem=4G", "-J", "a#b", "-o", "a#b"]);
    }

    #[test]
    fn a_script_from_windows_is_the_same_as_a_clean_one() {
        let clean = "#!/bin/sh\n#SBATCH -J a\necho\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        assert_eq!(Script::read(saved.as_bytes()).unwrap().text, clean.as_bytes());
        let with_data = "#!/bin/sh\ncat <<END\nGET /\r\nEND\n";
        assert!(Script::read(with_data.as_bytes()).unwrap_err().to_string().contains("line 3"));
    }
}
