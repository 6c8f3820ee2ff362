// What nearly every test includes, compiled once.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <shardwise/shardwise.hpp>
#include <thread>
