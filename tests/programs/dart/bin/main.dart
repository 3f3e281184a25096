import 'dart:io';

class Point {
  final int x, y;
  Point(this.x, this.y);
}

int compute(int a, int b) {
  final point = Point(a, b);
  final empty = <int>[];
  final product = a * b; // product
  return product + empty.length + point.x - a; // result
}

int big() {
  final numbers = List<int>.generate(1000000, (index) => index);
  final text = 'x' * 5000000;
  return numbers.length + text.length; // big
}

int deep(int depth) {
  if (depth == 0) {
    return 0; // bottom
  }
  return deep(depth - 1) + 1;
}

int crash(int divisor) {
  return 100 ~/ divisor; // crash
}

void spin() {
  var turns = 0;
  print('spinning');
  while (turns >= 0) {
    turns++; // spin
    sleep(Duration(milliseconds: 10));
  }
}

void main(List<String> arguments) {
  if (arguments[0] == 'big') big();
  if (arguments[0] == 'deep') deep(100);
  if (arguments[0] == 'crash') crash(0);
  if (arguments[0] == 'spin') spin();
  var total = compute(6, 7); // call
  for (var index = 0; index < 10; index++) {
    total += index; // loop
  }
  final folder = Directory.current.path.split('/').last;
  print('total $total ${Platform.environment['GREETING']} $folder');
  exitCode = 3;
}
