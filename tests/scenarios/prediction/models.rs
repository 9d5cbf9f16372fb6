//! Learning from features and verdicts, with the real libraries.

use std::fs;

use serde_json::Value;

use super::json;
use crate::{
    cluster::harness::assert_refused,
    project,
    project::{POLLUTED, Project},
};

/// Three projects of 60 tests. OD tests write a lot, NOD tests start threads, and the rest is noise.
fn labelled() -> String {
    let mut table = String::from("project,test,verdict,write_count,max_threads,execution_time,covered_lines\n");
    for number in 0..180 {
        let (verdict, writes, threads) = match number % 10 {
            0 => ("od", 50, 0),
            1 => ("nod", 0, 8),
            _ => ("non-flaky", 0, 0),
        };
        let noise = number * number * 7919 % 1009;
        let (project, writes, seconds, lines) = (number / 60, writes + number % 7, noise % 5, noise % 101);
        table += &format!("p{project},t{number},{verdict},{writes},{threads},{seconds},{lines}\n");
    }
    table
}

const UNSEEN: &str = "test,write_count,max_threads,execution_time,covered_lines
calm,3,0,3,50
<b>writer</b>,54,0,1,50
threads,3,8,1,50
";

fn ask(project: &Project, command: &str) -> Value {
    let mut command = project.flakesift(&command.split(' ').collect::<Vec<_>>());
    json(command.arg("--python").arg(&project.python).output().unwrap().into())
}

fn numbers<'a>(list: &'a Value, field: &'a str) -> impl Iterator<Item = f64> {
    list.as_array().unwrap().iter().map(move |one| one[field].as_f64().unwrap())
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_model_ranks_new_tests_and_its_shap_values_add_up_to_each_risk() {
    let project = project!("learning").file("all.csv", labelled()).file("new.csv", UNSEEN);
    for recipe in ["", " --preprocessing pca --balancing smote-enn --classifier decision-tree"] {
        let model = ask(&project, &format!("model train all.csv --output -{recipe}"));
        fs::write(project.path().join("model.json"), model.to_string()).unwrap();
        let answer = ask(&project, "predict --model model.json --features new.csv --html page.html --json -");
        crate::surface::assert_shape("predict", &answer);
        let tests = answer["tests"].as_array().unwrap();
        assert_eq!(tests[2]["id"], "calm", "{answer:#}");
        for (forest, (id, feature)) in [("threads", "max_threads"), ("<b>writer</b>", "write_count")].iter().enumerate()
        {
            let drivers = &tests.iter().find(|test| test["id"] == *id).unwrap()["drivers"][forest];
            let (base, risk) = (drivers["base"].as_f64().unwrap(), drivers["risk"].as_f64().unwrap());
            assert!(
                risk > 0.8 && (base + numbers(&drivers["shares"], "shap").sum::<f64>() - risk).abs() < 1e-4,
                "{drivers}"
            );
            assert_eq!(drivers["shares"][0]["feature"], *feature, "{recipe}");
            assert_eq!(answer["model"][forest]["importance"][0]["feature"], *feature, "{recipe}");
        }
        let page = fs::read_to_string(project.path().join("page.html")).unwrap();
        assert!(page.contains("Write Count") && page.contains("&lt;b&gt;writer") && !page.contains("<b>writer"));
    }
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn evaluation_finds_a_signal_and_scores_nothing_for_noise() {
    let project = project!("learning").file("all.csv", labelled());
    let answer = ask(&project, "model evaluate all.csv --predict od --classifier decision-tree -j 1 --json -");
    crate::surface::assert_shape("model-evaluate", &answer);
    let results = answer["results"].as_array().unwrap();
    assert_eq!((results.len(), &answer["verdicts"][0]["positives"]), (36, &18.into()));
    for result in results {
        let f1 = ["ten_fold", "unseen_project"].map(|method| result[method]["f1"].as_f64().unwrap());
        // FlakeFlagger's features lack the writes. Balancing before the split would let a tree score on them all the same.
        let is_right = |f1: &f64| if result["feature_set"] == "flake16" { *f1 > 0.85 } else { *f1 < 0.4 };
        assert!(f1.iter().all(is_right), "{result}");
    }
}

#[test]
fn verdicts_come_from_the_store_and_too_few_are_refused() {
    let features = "test,write_count\ntest_a.py::test_victim,1\ntest_a.py::test_polluter,2\n";
    let project = project!("bare").without_pytest().file("test_a.py", POLLUTED).file("features.csv", features);
    assert_refused(&project.ask(&["model", "train", "features.csv"]), "give --verdicts or a store");
    project.run(&[]);
    for task in ["train", "evaluate"] {
        assert_refused(&project.ask(&["model", task, "features.csv"]), "the data has 1 OD test, and 10 are needed");
    }
    assert!(!project.path().join("flakesift-model.json").exists());

    // CI has seen a flake that no job has.
    let case = |failure| {
        format!("<testsuite><testcase classname='test_a' name='test_polluter'>{failure}</testcase></testsuite>")
    };
    let project = project.file("red.xml", case("<failure message='no'/>")).file("green.xml", case(""));
    assert_eq!(project.ask(&["import", "red.xml", "green.xml", "--commit", "one"]).status, 0);
    assert_refused(&project.ask(&["model", "train", "features.csv"]), "the data has 1 NOD test, and 10 are needed");
}
