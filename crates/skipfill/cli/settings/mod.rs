//! The one place where flags, `SKIPFILL_*` variables and the configuration file meet, in that order of precedence.
//!
//! A *setting* is any flag under a heading of its own in `--help`, such as "Model". A command's plain options are
//! not, so a configured model never narrows `cache clean`. Each setting that was not typed is added to the command
//! line, and commands see nothing but flags.

mod file;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;

use anyhow::{Result, anyhow, bail};
use clap::builder::Resettable::Reset;
use clap::builder::{BoolishValueParser, ValueParser};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::{globs, llama_flags};
use file::ConfigurationFile;

/// A flag's value from somewhere other than the command line.
#[derive(Clone)]
struct Setting {
    key: String,
    /// The variable's name, or the file's path.
    origin: String,
    /// As they would be typed. A switch that is off has none.
    words: Vec<OsString>,
}

/// The settings that were added to a command line.
#[derive(Default)]
pub struct Settings(Vec<Setting>);

impl Settings {
    /// Parses the program's arguments. As clap does, it exits for `--help` and for a wrong flag.
    pub fn parse(&mut self, program: Command) -> Result<ArgMatches> {
        let mut words = globs::repeat_flags(&program, llama_flags::translate(env::args_os().collect()));
        // A flag may require another that only a setting gives, so errors wait for the second pass.
        let mut lenient = program.clone().ignore_errors(true);
        lenient.build();
        if let Ok(typed) = lenient.try_get_matches_from_mut(&words) {
            let (mut command, mut typed, mut names) = (&lenient, &typed, Vec::new());
            while let Some((name, inner)) = typed.subcommand()
                && words.get(names.len() + 1).is_some_and(|word| word == name)
                && let Some(subcommand) = command.find_subcommand(name)
            {
                (command, typed) = (subcommand, inner);
                names.push(name);
            }
            if let Some(name) = names.first().filter(|_| settable(command).next().is_some()) {
                let source = |flag: &Arg| typed.value_source(flag.get_id().as_str());
                self.add(command, variables(command)?, |flag| source(flag) == Some(ValueSource::CommandLine));
                let file = ConfigurationFile::read(&lenient)?;
                for layer in [file.for_command(name), file.for_all()] {
                    self.add(command, layer, |flag| source(flag) > Some(ValueSource::DefaultValue));
                }
            }
            let start = names.len() + 1;
            words.splice(start..start, self.0.iter().flat_map(|setting| setting.words.clone()));
        }
        Ok(self.waive_requirements(program).get_matches_from(words))
    }

    /// Adds where a setting came from to an error that speaks of it, since the user has not just typed it.
    pub fn explain(&self, error: impl Display) -> String {
        let plain = |text: &str| text.to_lowercase().replace(['-', '_'], " ");
        let message = error.to_string();
        match self.0.iter().find(|setting| plain(&message).contains(&plain(&setting.key))) {
            Some(Setting { key, origin, .. }) => format!("{message} ({key} is set in {origin})"),
            None => message,
        }
    }

    /// Takes what `layer` has for `command`, unless the same flag or one that conflicts with it is already decided.
    fn add(&mut self, command: &Command, mut layer: Vec<Setting>, is_given: impl Fn(&Arg) -> bool) {
        let is_decided = |flag: &&Arg| is_given(flag) || self.holds(flag);
        let decided: Vec<_> = command.get_arguments().filter(is_decided).collect();
        let excludes = |one: &Arg, other: &Arg| one == other || command.get_arg_conflicts_with(one).contains(&other);
        let is_open = |flag: &Arg| !decided.iter().any(|other| excludes(flag, other) || excludes(other, flag));
        layer.retain(|setting| settable(command).any(|(key, flag)| key == setting.key && is_open(flag)));
        self.0.extend(layer);
    }

    fn holds(&self, flag: &Arg) -> bool {
        self.0.iter().any(|setting| flag.get_long() == Some(setting.key.as_str()))
    }

    /// A configured `repo-tokens` waits for a command line with `--repo`, and is no error in the others.
    fn waive_requirements(&self, command: Command) -> Command {
        command
            .mut_args(|flag| if self.holds(&flag) { flag.requires(Reset) } else { flag })
            .mut_subcommands(|subcommand| self.waive_requirements(subcommand))
    }
}

impl Setting {
    /// Checks each value as the flag would.
    fn new(key: &str, flag: &Arg, origin: &str, values: &[OsString]) -> Result<Self> {
        if values.len() != 1 && !matches!(flag.get_action(), ArgAction::Append) {
            bail!("give one value, not a list");
        }
        let mut words = Vec::new();
        for value in values {
            let mut word = OsString::from(format!("--{key}"));
            if flag.get_action().takes_values() {
                parse_value(flag.get_value_parser().clone(), value)?;
                word.extend([OsStr::new("="), value]);
            } else {
                let switch = parse_value(BoolishValueParser::new().into(), value);
                if !switch.map_err(|_| anyhow!("give true or false"))?.get_flag("value") {
                    continue;
                }
            }
            words.push(word);
        }
        Ok(Self { key: key.to_owned(), origin: origin.to_owned(), words })
    }
}

/// The flags of `command` that are settings, each with its key.
fn settable(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    command.get_arguments().filter_map(|flag| flag.get_help_heading().and(Some((flag.get_long()?, flag))))
}

/// An empty variable counts as unset.
fn variables(command: &Command) -> Result<Vec<Setting>> {
    let read = |(key, flag): (&str, &Arg)| {
        let name = format!("SKIPFILL_{}", key.to_uppercase().replace('-', "_"));
        let value = env::var_os(&name).filter(|value| !value.is_empty())?;
        Some(Setting::new(key, flag, &name, &[value]).map_err(|error| anyhow!("{name}: {error}")))
    };
    settable(command).filter_map(read).collect()
}

/// clap runs a value's parser only as part of a command.
fn parse_value(parser: ValueParser, value: &OsStr) -> Result<ArgMatches> {
    let command = Command::new("setting").arg(Arg::new("value").value_parser(parser));
    command.try_get_matches_from(["setting".as_ref(), "--".as_ref(), value]).map_err(|error| {
        let reason = std::error::Error::source(&error).map_or_else(|| error.kind().to_string(), ToString::to_string);
        anyhow!("invalid value {value:?}: {reason}")
    })
}
