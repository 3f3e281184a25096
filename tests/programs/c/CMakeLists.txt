cmake_minimum_required(VERSION 3.10)
project(sample C)
add_executable(main main.c)
