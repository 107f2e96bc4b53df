//! What can be told of `REDRIVE_EXEC` without being a shell.

use std::path::Path;

const OPERATORS: [char; 7] = [';', '&', '|', '(', ')', '`', '\n'];
const SCRIPT_ENDINGS: [&str; 9] = [".sh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php", ".pl"];

pub struct Script(pub String);

impl Script {
    /// A single program takes the shell's place, so that signals, the exit and the process group are its own.
    pub fn for_shell(&self) -> String {
        let exists = |program: &str| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            program.contains('/') || std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
        };
        match self.program().is_some_and(exists) && !self.0.trim_end().contains(OPERATORS) {
            true => format!("exec {}", self.0),
            false => self.0.clone(),
        }
    }

    /// The first word, unless the shell would make something else of it.
    pub fn program(&self) -> Option<&str> {
        self.plain_word(0).filter(|_| !self.0.contains("()"))
    }

    /// The file of a command such as `python3 handle.py`, if it is not there.
    pub fn missing_file(&self) -> Option<&str> {
        let is_script = |word: &&str| SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending));
        self.plain_word(1).filter(is_script).filter(|file| !Path::new(file).exists())
    }

    fn plain_word(&self, index: usize) -> Option<&str> {
        self.0
            .split_whitespace()
            .nth(index)
            .filter(|word| word.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_program_replaces_the_shell() {
        for text in ["./handle.sh", "sh handle.sh \"$MODE\" 2>log\n"] {
            assert_eq!(Script(text.into()).for_shell(), format!("exec {text}"));
        }
        for text in ["exit 65", "MODE=1 ./a", "./a && ./b", "./a\n./b", "./a | ./b", "exec ./a", "! ./a"] {
            assert_eq!(Script(text.into()).for_shell(), text);
        }
    }
}
