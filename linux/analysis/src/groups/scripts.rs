//! Finding the script in the command line of an interpreter.

/// How to read one interpreter's options.
struct Interpreter {
    /// Its names, without any version at the end, separated by spaces.
    names: &'static str,
    /// The letters of the options whose value is the program's text, as in `sh -c`.
    inline: &'static str,
    /// The options whose value may be the next argument, and is not the script.
    valued: &'static str,
}

const INTERPRETERS: [Interpreter; 8] = [
    Interpreter {
        names: "python pypy",
        inline: "c",
        valued: "-W -X --check-hash-based-pycs",
    },
    Interpreter {
        names: "sh bash dash ash ksh mksh zsh",
        inline: "c",
        valued: "-o +o -O +O --rcfile --init-file",
    },
    Interpreter {
        names: "perl",
        inline: "eE",
        valued: "-I",
    },
    Interpreter {
        names: "ruby",
        inline: "e",
        valued: "-I -r -C -E",
    },
    Interpreter {
        names: "node nodejs",
        inline: "ep",
        valued: "-r --require --import --loader",
    },
    Interpreter {
        names: "php",
        inline: "r",
        valued: "-c -d -z",
    },
    Interpreter {
        names: "lua luajit tclsh",
        inline: "e",
        valued: "-l",
    },
    Interpreter {
        names: "java",
        inline: "",
        valued: "-cp -classpath --class-path -p --module-path --add-modules --add-opens --add-exports",
    },
];

/// What a process runs, if its name is an interpreter's: the script's path as it was given, or a
/// module, class or JAR file. It is empty for other processes, for an interactive interpreter, and
/// for a program that is given as text.
pub fn find<'a>(name: &[u8], cmdline: &'a [u8]) -> &'a [u8] {
    let is_in = |list: &str, word: &[u8]| list.split(' ').any(|own| own.as_bytes() == word);
    let version = (name.iter().rev()).take_while(|byte| matches!(byte, b'0'..=b'9' | b'.'));
    let stem = &name[..name.len() - version.count()];
    let Some(interpreter) = INTERPRETERS.iter().find(|own| is_in(own.names, stem)) else {
        return b"";
    };
    let mut arguments = cmdline.split(|&byte| byte == 0).skip(1);
    while let Some(argument) = arguments.next() {
        match argument {
            _ if is_in(interpreter.valued, argument) => drop(arguments.next()),
            b"-" | b"--eval" => break,
            [b'-', b'm', module @ ..] if stem.starts_with(b"py") && !module.is_empty() => {
                return module;
            }
            // A few letters are a cluster, such as `-lc`. More are a value, as in `-Mlocale`.
            [b'-', cluster @ .., last]
                if cluster.len() <= 3
                    && cluster.iter().all(u8::is_ascii_lowercase)
                    && interpreter.inline.as_bytes().contains(last) =>
            {
                break;
            }
            [b'-' | b'+', ..] => {}
            script => return script,
        }
    }
    b""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_after_the_interpreters_options() {
        for (line, script) in [
            ("python3 /opt/a/main.py -v", "/opt/a/main.py"),
            ("python3.11 -u -W ignore job.py", "job.py"),
            ("python3 -m http.server 80", "http.server"),
            ("python3 -mcelery worker", "celery"),
            ("python3 -c pass", ""),
            ("python3 - argument", ""),
            ("python3", ""),
            ("bash -eu -o pipefail ./deploy", "./deploy"),
            ("bash -lc true", ""),
            ("perl -Mlocale -I lib x.pl", "x.pl"),
            ("perl -ne print", ""),
            ("node --max-old-space-size=9 -r ts app.js", "app.js"),
            ("java -Xmx1g -cp a:b com.Main", "com.Main"),
            ("java -jar shop.jar", "shop.jar"),
            ("sleep 5", ""),
        ] {
            let (name, cmdline) = (
                line.split(' ').next().unwrap(),
                line.replace(' ', "\0") + "\0",
            );
            let found = find(name.as_bytes(), cmdline.as_bytes());
            assert_eq!(str::from_utf8(found), Ok(script), "{line}");
        }
    }
}
