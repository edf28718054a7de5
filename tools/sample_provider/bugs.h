// The switch for the planted bugs, which bugs.toml lists.
#pragma once
#include <cstdlib>
#include <string>

// Returns the name in SAMPLE_PROVIDER_BUG, which is empty for the healthy provider.
inline const std::string& chosen_bug() {
  static const char* variable = std::getenv("SAMPLE_PROVIDER_BUG");
  static const std::string name = variable ? variable : "";
  return name;
}

// Says whether this bug is switched on. It compares strings, so call it outside inner loops.
inline bool bug(const char* name) { return chosen_bug() == name; }
