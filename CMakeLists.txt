cmake_minimum_required(VERSION 3.20)
project(socklab LANGUAGES NONE)
install(DIRECTORY scenarios DESTINATION socklab)
