use std::{env, process, thread, time::Duration};

#[allow(dead_code)]
struct Point {
    x: i32,
    y: i32,
}

fn compute(a: i32, b: i32) -> i32 {
    let point = Point { x: a, y: b };
    let empty: Vec<i32> = Vec::new();
    let product = a * b; // product
    product + empty.len() as i32 + point.x - a // result
}

fn big() -> i32 {
    let numbers: Vec<i32> = (0..1_000_000).collect();
    let text = "x".repeat(5_000_000);
    (numbers.len() + text.len()) as i32 // big
}

fn deep(depth: i32) -> i32 {
    if depth == 0 {
        return 0; // bottom
    }
    deep(depth - 1) + 1
}

fn crash(divisor: i32) -> i32 {
    100 / divisor // crash
}

fn spin() -> i32 {
    let mut turns = 0;
    println!("spinning");
    while turns >= 0 {
        turns += 1; // spin
        thread::sleep(Duration::from_millis(10));
    }
    turns
}

fn main() {
    match env::args().nth(1).unwrap().as_str() {
        "big" => big(),
        "deep" => deep(100),
        "crash" => crash(0),
        "spin" => spin(),
        _ => 0,
    };
    let mut total = compute(6, 7); // call
    for index in 0..10 {
        total += index; // loop
    }
    let folder = env::current_dir().unwrap();
    let greeting = env::var("GREETING").unwrap_or_default();
    println!("total {} {} {}", total, greeting, folder.file_name().unwrap().to_string_lossy());
    process::exit(3);
}
