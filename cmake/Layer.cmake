# Makes the library insitu::<name> from src/<name>, EXCEPT for some of its files.
#
# A layer sees only its own headers and those of the layers that it USES, because each is reached
# through an include root of its own. So the build enforces which folder may include which.
function(insitu_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "USES;PRIVATE;EXCEPT")
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${folder} ${root}/${name} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${folder}/main.cpp ${ARG_EXCEPT})
  file(CONFIGURE OUTPUT ${root}/empty.cpp CONTENT "")

  add_library(insitu_layer_${name} STATIC ${sources} ${root}/empty.cpp)
  add_library(insitu::${name} ALIAS insitu_layer_${name})
  set_target_properties(insitu_layer_${name} PROPERTIES OPTIMIZE_DEPENDENCIES ON)
  target_include_directories(insitu_layer_${name} PUBLIC ${root})
  foreach(used IN LISTS ARG_USES)
    if(TARGET insitu::${used})
      set(used insitu::${used})
    endif()
    target_link_libraries(insitu_layer_${name} PUBLIC ${used})
  endforeach()
  target_link_libraries(insitu_layer_${name} PRIVATE ${ARG_PRIVATE})
endfunction()
