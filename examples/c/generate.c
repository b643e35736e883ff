/* Continues a prompt of token ids with a language model, and prints each new id as it is chosen.

     cc generate.c $(pkg-config --cflags --libs insitu-generation) -o generate
     ./generate smol 504 3575 282 4649 314 */

#include <insitu/generation.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void check(insitu_status status) {
  if (status == INSITU_OK) return;
  fprintf(stderr, "%s\n", insitu_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 3) {
    fprintf(stderr, "usage: generate MODEL TOKEN...\n");
    return 2;
  }
  const size_t length = (size_t)argc - 2;
  int64_t* prompt = malloc(length * sizeof *prompt);
  for (size_t i = 0; i < length; ++i) prompt[i] = strtoll(argv[i + 2], NULL, 10);

  insitu_generator* generator;
  check(insitu_generator_open(argv[1], NULL, &generator));
  const insitu_request request = {
      .prompt = prompt,
      .prompt_length = length,
      .max_new_tokens = 20,
      .settings = "{\"temperature\": 0}",
      .with_logprobs = 1,
  };
  insitu_stream* stream;
  check(insitu_stream_open(generator, &request, &stream));
  insitu_token token;
  while (check(insitu_stream_next(stream, NULL, &token)), token.id >= 0)
    printf("%" PRId64 " %.3f\n", token.id, token.logprob);

  insitu_stream_free(stream);
  insitu_generator_free(generator);
  free(prompt);
  return 0;
}
