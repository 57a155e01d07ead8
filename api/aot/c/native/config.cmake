# For find_package($prefix), with ${prefix}_DIR or CMAKE_PREFIX_PATH set to this folder.

if(TARGET $prefix::$prefix)
    return()
endif()

add_library($prefix::$prefix STATIC IMPORTED)
set_target_properties($prefix::$prefix PROPERTIES
    IMPORTED_LOCATION "$${CMAKE_CURRENT_LIST_DIR}/$archive"
    INTERFACE_INCLUDE_DIRECTORIES "$${CMAKE_CURRENT_LIST_DIR}"
    INTERFACE_LINK_LIBRARIES "$needs"
)
