//! The recipe for replacing jq. Its rows are read from docs/migration.md, and run beside the real jq.

use crate::support::{ROOT, Scratch, find_program, skip};

/// For each filter in the recipe, arguments on which jq and its replacements must agree.
const AGREED: [(&str, &[&str]); 9] = [
    (".v // empty", &["{}", r#"{"v":null}"#, r#"{"v":""}"#, r#"{"v":" a\n\"é\\ $x *"}"#]),
    (r#".v // """#, &["{}", r#"{"v":null}"#, r#"{"v":""}"#, r#"{"v":"null"}"#]),
    (r#".v // "main""#, &["{}", r#"{"v":null}"#, r#"{"v":"dev"}"#]),
    (".v // 20", &["{}", r#"{"v":null}"#, r#"{"v":0}"#, r#"{"v":-7}"#]),
    (".v // false", &["{}", r#"{"v":null}"#, r#"{"v":true}"#, r#"{"v":false}"#]),
    (".v // true", &["{}", r#"{"v":null}"#, r#"{"v":true}"#]),
    (".v", &[r#"{"v":"a"}"#, r#"{"v":""}"#]),
    (".a.b // empty", &["{}", r#"{"a":null}"#, r#"{"a":{}}"#, r#"{"a":{"b":"c"}}"#]),
    (".v[]?", &["{}", r#"{"v":null}"#, r#"{"v":[]}"#, r#"{"v":["a b","c"]}"#]),
];

/// Prints `v` in brackets, with an array's elements on separate lines.
const SHOW: &str = r#"show() { local IFS=$'\n'; printf '<%s>' "${v[*]-}"; }"#;

#[test]
fn each_way_to_read_an_argument_agrees_with_jq() {
    let Some(scratch) = with_jq() else { return };
    let rows = table("| Filter | With");
    assert_eq!(rows.len(), AGREED.len());
    for (row, (filter, inputs)) in rows.iter().zip(AGREED) {
        assert_eq!(row[0], filter);
        for json in inputs {
            let expected = by_jq(&scratch, filter, json);
            assert_eq!(by_code(&scratch, &row[1], json), expected, "{row:?} on {json}");
            if !row[2].is_empty() {
                assert_eq!(by_parameter(&scratch, &row[2], json), expected, "{row:?} on {json}");
            }
        }
    }
}

#[test]
fn each_difference_from_jq_is_as_described() {
    let Some(scratch) = with_jq() else { return };
    let recipes = table("| Filter | With");
    let shown = |cell: &str| match cell {
        "fails" => cell.to_owned(),
        "empty" => "<>".to_owned(),
        _ => format!("<{}>", cell.replace("\\n", "\n")),
    };
    for row in table("| Filter | Arguments") {
        let recipe = recipes.iter().find(|recipe| recipe[0] == row[0]).unwrap();
        assert_eq!(by_jq(&scratch, &row[0], &row[1]), shown(&row[2]), "{row:?}");
        assert_eq!(by_code(&scratch, &recipe[1], &row[1]), shown(&row[3]), "{row:?}");
    }
    assert_eq!(by_code(&scratch, r#"mcp_args "$1" v:flag"#, r#"{"v":false}"#), "<>");
    assert_eq!(by_parameter(&scratch, "v=main", r#"{"v":""}"#), "<>");
    assert_eq!(by_parameter(&scratch, "v:boolean=true", r#"{"v":false}"#), "<false>");
}

#[test]
fn a_number_keeps_its_digits() {
    let Some(scratch) = with_jq() else { return };
    let jq_rounds = scratch.run_script("jq --version").stdout.starts_with("jq-1.6");
    for (number, rounded) in [("1.0", "<1>"), ("9007199254740993", "<9007199254740992>")] {
        let json = format!(r#"{{"v":{number}}}"#);
        assert_eq!(by_code(&scratch, r#"mcp_args "$1" v"#, &json), format!("<{number}>"));
        if jq_rounds {
            assert_eq!(by_jq(&scratch, ".v", &json), rounded);
        }
    }
    assert_eq!(by_code(&scratch, r#"mcp_args "$1" v:int"#, r#"{"v":1.0}"#), "<1>");
}

#[test]
fn each_way_to_build_json_agrees_with_jq() {
    let Some(scratch) = with_jq() else { return };
    for row in table("| jq | `mcp_json`") {
        for values in [r#"v=$'a "é"\\\t\n' n=-1.5 list=('a b' '' 3)"#, "v= n='[false, null]' list=(a)"] {
            let [theirs, ours] = [0, 1].map(|cell| scratch.run_script(&format!("{values}\n{}", row[cell])));
            assert_eq!(theirs.outcome(), (0, ours.stdout.as_str()), "{row:?} on {values}");
        }
    }
}

fn with_jq() -> Option<Scratch> {
    if find_program("jq").is_none() {
        skip("needs jq");
        return None;
    }
    Some(Scratch::new())
}

/// The rows of the table whose header starts so. A cell that opens with code is only that code.
fn table(header: &str) -> Vec<Vec<String>> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/migration.md")).unwrap();
    let cell = |text: &str| text.trim().trim_start_matches('`').split('`').next().unwrap().to_owned();
    let lines = page.lines().skip_while(|line| !line.starts_with(header)).skip(2);
    let rows: Vec<_> =
        lines.take_while(|line| !line.is_empty()).map(|line| line.split('|').skip(1).map(cell).collect()).collect();
    assert!(!rows.is_empty(), "no table starts with {header}");
    rows
}

fn by_jq(scratch: &Scratch, filter: &str, json: &str) -> String {
    by_code(scratch, &format!(r#"v=$(jq -r '{filter}' <<<"$1")"#), json)
}

fn by_code(scratch: &Scratch, code: &str, json: &str) -> String {
    let ran = scratch.run(scratch.script(&format!("{SHOW}\n{code}\nshow")).arg(json), "");
    if ran.status.success() { ran.stdout } else { "fails".into() }
}

fn by_parameter(scratch: &Scratch, parameter: &str, json: &str) -> String {
    let body = format!("{SHOW}\nmcp_tool t T '{parameter} V'\ntool_t() {{ show; }}\nrun_mcp_cli \"$@\"");
    let ran = scratch.run(scratch.script(&body).args(["call", "t", json]), "");
    assert!(ran.status.success(), "{parameter} on {json}: {}", ran.stderr);
    ran.stdout.trim_end().into()
}
