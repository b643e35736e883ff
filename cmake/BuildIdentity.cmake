# A script that writes OUTPUT, which defines `build_identity` as a hash of SOURCES and TOOLS.

file(GLOB_RECURSE files ${SOURCES}/*.cpp ${SOURCES}/*.h)
set(text ${TOOLS})
foreach(file IN LISTS files)
  file(SHA256 ${file} hash)
  string(APPEND text ${hash})
endforeach()
string(SHA256 hash "${text}")
file(WRITE ${OUTPUT} "namespace insitu { const char* build_identity() { return \"${hash}\"; } }\n")
