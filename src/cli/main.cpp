#include "cli/command.h"

int main(int argc, char** argv) { return insitu::cli::run_command({argv + 1, argv + argc}); }
